#include "cc/table/row_index.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace gradwire {
namespace {

// Beyond this, looking for an id that is absent reads many lines of the cache.
constexpr uint32_t kFullPage = 208;
// Even 2^31 rows need less.
constexpr int kMostDepth = 27;

}  // namespace

RowIndex::RowIndex(const IdHash& hash) : hash_(hash), pages_(1), directory_(1) {
  entries_.Reserve(1);
}

void RowIndex::Add(uint64_t hash, const RowEntry& entry) {
  while (pages_[directory_[PrefixOf(hash)]].size >= kFullPage) Split(hash);
  Place(hash, entry);
}

void RowIndex::Place(uint64_t hash, const RowEntry& entry) {
  Probe(PageOf(hash), hash, entry.id) = entry;
  ++pages_[directory_[PrefixOf(hash)]].size;
  ++size_;
}

RowIndex::Entries RowIndex::Empty(uint32_t page) {
  size_ -= std::exchange(pages_[page].size, 0);
  return std::exchange(*entries_.At<Entries>(page), {});
}

void RowIndex::Split(uint64_t hash) {
  const uint32_t page = directory_[PrefixOf(hash)];
  if (pages_[page].depth == depth_) {
    if (depth_ == kMostDepth) throw std::length_error("its ids collide. Give it another seed");
    std::vector<uint32_t> doubled(2 * directory_.size());
    for (size_t i = 0; i < doubled.size(); ++i) doubled[i] = directory_[i / 2];
    directory_ = std::move(doubled);
    ++depth_;
  }
  const auto sibling = static_cast<uint32_t>(pages_.size());
  entries_.Reserve(sibling + 1);
  pages_.push_back({pages_[page].depth + 1});
  const size_t prefixes = size_t{1} << (depth_ - ++pages_[page].depth);
  std::fill_n(&directory_[(PrefixOf(hash) / prefixes | 1) * prefixes], prefixes, sibling);
  for (const RowEntry& entry : Empty(page)) {
    if (entry.what != 0) Place(hash_(entry.id), entry);
  }
}

void RowIndex::Purge(absl::FunctionRef<bool(const RowEntry&)> drops) {
  purged_ = (purged_ + 1) % pages_.size();
  for (const RowEntry& entry : Empty(purged_)) {
    if (entry.what != 0 && !drops(entry)) Place(hash_(entry.id), entry);
  }
}

void RowIndex::ForEach(absl::FunctionRef<void(const RowEntry&)> visit) const {
  for (uint32_t page = 0; page < pages_.size(); ++page) {
    for (const RowEntry& entry : *entries_.At<Entries>(page)) {
      if (entry.what != 0) visit(entry);
    }
  }
}

}  // namespace gradwire
