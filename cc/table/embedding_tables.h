#ifndef GRADWIRE_CC_TABLE_EMBEDDING_TABLES_H_
#define GRADWIRE_CC_TABLE_EMBEDDING_TABLES_H_

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <cstddef>
#include <memory>
#include <vector>

#include "cc/table/feature.h"
#include "cc/table/table.h"
#include "cc/table/table_options.h"

namespace gradwire {

// Embedding tables with any 64-bit ids, as a module. Each is a parameter under its own name, which
// a ParameterServer trains. Like LibTorch's own modules, it throws c10::Error for bad input.
//
//   EmbeddingTables tables(std::vector<TableOptions>{{"user", 32}, {"tag", 32}});
//   auto rows = tables->forward({{0, users}, {1, tags, Pooling::kMean, offsets}});
class EmbeddingTablesImpl : public torch::nn::Module {
 public:
  explicit EmbeddingTablesImpl(const std::vector<TableOptions>& tables);

  // Returns float32 rows for each feature, on the device of its ids. In a cluster it makes one call
  // to each shard. Only a step makes rows.
  // NOLINTNEXTLINE(readability-identifier-naming)
  std::vector<at::Tensor> forward(const std::vector<Feature>& features) const;

  // The same in one tensor, side by side. They must differ in no more than their widths.
  at::Tensor Concatenated(const std::vector<Feature>& features) const;

  // In a cluster, has the next step bring these rows along, as it leaves them.
  void Prefetch(const std::vector<Feature>& features) const;

  Table& table(size_t place) const { return *tables_.at(place); }

  // For torch::save and torch::load, which hold all the rows in memory once more.
  void save(torch::serialize::OutputArchive& archive) const override;
  void load(torch::serialize::InputArchive& archive) override;

 private:
  std::vector<std::shared_ptr<Table>> tables_;
  std::vector<at::Tensor> anchors_;
};
TORCH_MODULE(EmbeddingTables);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_EMBEDDING_TABLES_H_
