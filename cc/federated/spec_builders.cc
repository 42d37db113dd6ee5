#include "cc/federated/spec_builders.h"

#include <cstddef>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/federated/spec_text.h"

namespace gradwire {
namespace {

constexpr int64_t kMostLayers = 10000;

class Writer {
 public:
  std::string Group(const std::string& name, int64_t size, absl::string_view kind = "scaled") {
    absl::StrAppend(&text_, "group ", name, " ", size, " ", kind, "\n");
    return name;
  }

  void Tensor(const std::string& name, const std::string& dimensions,
              absl::string_view role = "parameter") {
    absl::StrAppend(&text_, role, " ", name, " [", dimensions, "]\n");
  }

  void Alias(const std::string& name, const std::string& of) {
    absl::StrAppend(&text_, "alias ", name, " ", of, "\n");
  }

  void Linear(const std::string& name, const std::string& out, const std::string& in) {
    Tensor(name + ".weight", out + ", " + in);
    Tensor(name + ".bias", out);
  }

  void Norm(const std::string& name, const std::string& width) {
    Tensor(name + ".weight", width);
    Tensor(name + ".bias", width);
  }

  void ConvolutionAndNorm(const std::string& name, const std::string& norm, const std::string& out,
                          const std::string& in, int64_t kernel) {
    Tensor(name + ".weight", absl::StrCat(out, ", ", in, ", ", kernel, ", ", kernel));
    Norm(norm, out);
    Tensor(norm + ".running_mean", out, "statistic");
    Tensor(norm + ".running_var", out, "statistic");
    Tensor(norm + ".num_batches_tracked", "", "counter");
  }

  absl::StatusOr<proto::ModelSpec> Finish() const { return ParseModelSpec(text_); }

 private:
  std::string text_;
};

}  // namespace

absl::StatusOr<proto::ModelSpec> MlpSpec(const std::vector<int64_t>& widths) {
  if (widths.size() < 2) return Invalid("an MLP needs the widths of its input and its output");
  Writer spec;
  std::string in = std::to_string(widths[0]);
  for (size_t i = 1; i < widths.size(); ++i) {
    const std::string out = i + 1 < widths.size() ? spec.Group(absl::StrCat("hidden", i), widths[i])
                                                  : spec.Group("classes", widths[i], "labels");
    spec.Linear(absl::StrCat("fc", i), out, std::exchange(in, out));
  }
  return spec.Finish();
}

absl::StatusOr<proto::ModelSpec> ResNetSpec(const ResNetShape& shape) {
  if (shape.widths.empty() || shape.widths.size() != shape.blocks.size() ||
      !absl::c_all_of(shape.blocks,
                      [](int64_t each) { return each >= 1 && each <= kMostLayers; })) {
    return Invalid("each stage of a ResNet needs a width, and from 1 to ", kMostLayers, " blocks");
  }
  Writer spec;
  std::string stream = spec.Group("layer1", shape.widths[0]);
  spec.ConvolutionAndNorm("conv1", "bn1", stream, std::to_string(shape.channels),
                          shape.first_kernel);
  for (size_t stage = 0; stage < shape.widths.size(); ++stage) {
    const std::string layer = absl::StrCat("layer", stage + 1);
    if (stage > 0) spec.Group(layer, shape.widths[stage]);
    for (int64_t number = 0; number < shape.blocks[stage]; ++number) {
      const std::string block = spec.Group(absl::StrCat(layer, ".", number), shape.widths[stage]);
      spec.ConvolutionAndNorm(block + ".conv1", block + ".bn1", block, stream, 3);
      spec.ConvolutionAndNorm(block + ".conv2", block + ".bn2", layer, block, 3);
      if (stream != layer)
        spec.ConvolutionAndNorm(block + ".downsample.0", block + ".downsample.1", layer, stream, 1);
      stream = layer;
    }
  }
  spec.Linear("fc", spec.Group("classes", shape.classes, "labels"), stream);
  return spec.Finish();
}

absl::StatusOr<proto::ModelSpec> TransformerSpec(const TransformerShape& shape) {
  if (shape.heads < 1 || shape.width % shape.heads != 0)
    return Invalid("the heads must divide the width");
  if (shape.layers < 1 || shape.layers > kMostLayers)
    return Invalid("a transformer has from 1 to ", kMostLayers, " layers");
  Writer spec;
  spec.Group("V", shape.vocabulary, "labels");
  spec.Group("D", shape.width);
  spec.Group("H", shape.heads, "fixed");
  spec.Tensor("token.weight", "V, D");
  spec.Tensor("position.weight", absl::StrCat(shape.positions, ", D"));
  for (int64_t number = 0; number < shape.layers; ++number) {
    const std::string layer = absl::StrCat("layers.", number, ".");
    const std::string qk = "H*" + spec.Group(layer + "qk", shape.width / shape.heads);
    const std::string v = "H*" + spec.Group(layer + "v", shape.width / shape.heads);
    const std::string ff = spec.Group(layer + "ff", shape.feed_forward);
    if (shape.fused_qkv) {
      spec.Linear(layer + "qkv", absl::StrCat(qk, " + ", qk, " + ", v), "D");
    } else {
      spec.Linear(layer + "q", qk, "D");
      spec.Linear(layer + "k", qk, "D");
      spec.Linear(layer + "v", v, "D");
    }
    spec.Linear(layer + "out", "D", v);
    spec.Norm(layer + "norm1", "D");
    spec.Linear(layer + "ff1", ff, "D");
    spec.Linear(layer + "ff2", "D", ff);
    spec.Norm(layer + "norm2", "D");
  }
  shape.tied ? spec.Alias("decoder.weight", "token.weight") : spec.Tensor("decoder.weight", "V, D");
  spec.Tensor("decoder.bias", "V");
  return spec.Finish();
}

}  // namespace gradwire
