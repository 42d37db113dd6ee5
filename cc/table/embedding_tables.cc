#include "cc/table/embedding_tables.h"

#include <ATen/ops/empty.h>

#include <string>
#include <utility>

#include "cc/table/anchor.h"
#include "cc/table/lookup.h"

namespace gradwire {
namespace {

void Check(const absl::Status& status) { TORCH_CHECK(status.ok(), std::string(status.message())); }

template <class T>
T Checked(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

}  // namespace

EmbeddingTablesImpl::EmbeddingTablesImpl(const std::vector<TableOptions>& tables) {
  for (const TableOptions& options : tables) {
    Check(options.Validate());
    tables_.push_back(std::make_shared<Table>(options));
    anchors_.push_back(register_parameter(options.name, at::empty({0, options.width}, at::kFloat)));
    AttachTable(anchors_.back(), tables_.back());
  }
}

std::vector<at::Tensor> EmbeddingTablesImpl::forward(const std::vector<Feature>& features) const {
  return Checked(LookUp(anchors_, features, {/*concatenates=*/false, is_training()}));
}

at::Tensor EmbeddingTablesImpl::Concatenated(const std::vector<Feature>& features) const {
  TORCH_CHECK(!features.empty(), "there are no features to join");
  return Checked(LookUp(anchors_, features, {/*concatenates=*/true, is_training()}))[0];
}

void EmbeddingTablesImpl::Prefetch(const std::vector<Feature>& features) const {
  Check(gradwire::Prefetch(anchors_, features));
}

void EmbeddingTablesImpl::save(torch::serialize::OutputArchive& archive) const {
  for (const auto& table : tables_) {
    const auto [ids, values] = Checked(table->ToTensors());
    archive.write(table->options().name + " ids", ids, /*is_buffer=*/true);
    archive.write(table->options().name + " weights", values, /*is_buffer=*/true);
  }
}

void EmbeddingTablesImpl::load(torch::serialize::InputArchive& archive) {
  for (const auto& table : tables_) {
    at::Tensor ids;
    at::Tensor values;
    archive.read(table->options().name + " ids", ids, /*is_buffer=*/true);
    archive.read(table->options().name + " weights", values, /*is_buffer=*/true);
    Table loaded(table->options());
    Check(loaded.Put(ids, values));
    Check(table->Replace(Checked(loaded.Here())));
  }
}

}  // namespace gradwire
