#include "cc/jni/word_reader.h"

#include <utility>

#include "absl/base/prefetch.h"
#include "cc/jni/jvm.h"

namespace gradwire::jni {
namespace {

// In place of a parameter's id; see dev.gradwire.internal.jni.ModelWords.
constexpr jlong kModule = -1;

}  // namespace

void WordReader::Start(jlongArray words, jint length) {
  words_.resize(length);
  Jni()->GetLongArrayRegion(words, 0, length, words_.data());
  // Most words are handles, and prefetching any other does no harm.
  for (const jlong word : words_) absl::PrefetchToLocalCache(&FromHandle<char>(word));
  next_ = 0;
  tensors_.reserve(length);  // So that the spans stay valid.
}

void WordReader::Finish() {
  tensors_.clear();
  buffers_.clear();
  modules_.Finish();
}

TensorSpan WordReader::Tensors() {
  const jlong count = Word();
  for (jlong i = 0; i < count; ++i) tensors_.push_back(FromHandle<at::Tensor>(Word()));
  return TensorSpan(tensors_).last(count);
}

std::vector<ModelTensor> WordReader::Model(const std::vector<std::string>& names) {
  std::vector<ModelTensor> model;
  for (const std::string& name : names) {
    if (const jlong id = Word(); id == kModule) {
      modules_.Add(Word(), name, model);
    } else {
      AddArrays(name, id, /*is_buffer=*/Word() != 0, model);
    }
  }
  return model;
}

ModelSpan WordReader::Buffers() {
  for (jlong arrays = Word(); arrays > 0; --arrays)
    AddArrays("", Word(), /*is_buffer=*/true, buffers_);
  for (jlong modules = Word(); modules > 0; --modules) {
    const std::string prefix = Text();
    modules_.Add(Word(), prefix, buffers_);
  }
  return buffers_;
}

std::string WordReader::Text() {
  std::string text;
  for (jlong bytes = Word(); bytes > 0; --bytes) text.push_back(static_cast<char>(Word()));
  return text;
}

void WordReader::AddArrays(std::string name, jlong id, bool is_buffer,
                           std::vector<ModelTensor>& model) {
  const TensorSpan replicas = Tensors();
  model.push_back({std::move(name),
                   {replicas.begin(), replicas.end()},
                   static_cast<ParameterId>(id),
                   is_buffer});
}

}  // namespace gradwire::jni
