// The native methods of dev.gradwire.EmbeddingTables. Java knows a table by its anchor, which also
// decides how long it lives.

#include <ATen/ops/aminmax.h>
#include <ATen/ops/embedding.h>

#include <memory>
#include <string>
#include <vector>

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/jni/binding.h"
#include "cc/jni/methods.h"
#include "cc/table/anchor.h"
#include "cc/table/lookup.h"
#include "cc/table/row_scan.h"
#include "cc/table/row_store.h"
#include "cc/table/table_proto.h"
#include "proto/run.pb.h"

namespace gradwire::jni {
namespace {

using Tensors = std::vector<at::Tensor>;
using Store = std::shared_ptr<RowStore>;

std::shared_ptr<Table> Require(const at::Tensor& anchor) {
  std::shared_ptr<Table> table = TableOf(anchor);
  TORCH_CHECK(table, "a table's parameter has been given another array");
  return table;
}

absl::Status CheckTable(const proto::TableSpec& spec) { return TableFromProto(spec).status(); }

absl::Status NewTable(const at::Tensor& anchor, const proto::TableSpec& spec) {
  GRADWIRE_ASSIGN_OR_RETURN(const TableOptions options, TableFromProto(spec));
  if (!TableOf(anchor)) AttachTable(anchor, std::make_shared<Table>(options));
  return absl::OkStatus();
}

void ShareTable(const at::Tensor& source, const at::Tensor& copy) {
  if (const std::shared_ptr<Table> table = TableOf(source)) AttachTable(copy, table);
}

std::vector<Feature> FeaturesOf(const proto::LookupSpec& spec, const Tensors& inputs) {
  std::vector<Feature> features;
  size_t next = 0;
  for (const proto::LookupSpec::Feature& each : spec.features()) {
    Feature& feature = features.emplace_back(
        Feature{each.table(), inputs.at(next++), static_cast<Pooling>(each.pooling())});
    if (each.has_offsets()) feature.offsets = inputs.at(next++);
    if (each.has_weights()) feature.weights = inputs.at(next++);
  }
  return features;
}

// A store of DJL's own makes replicas without telling anyone.
absl::StatusOr<Tensors> LookUpAll(const proto::LookupSpec& spec, const Tensors& sources,
                                  const Tensors& replicas, const Tensors& inputs, bool training) {
  for (size_t i = 0; i < sources.size(); ++i) AttachTable(replicas.at(i), Require(sources[i]));
  return LookUp(replicas, FeaturesOf(spec, inputs), {spec.concatenates(), training});
}

absl::Status PrefetchAll(const proto::LookupSpec& spec, const Tensors& anchors,
                         const Tensors& inputs) {
  return Prefetch(anchors, FeaturesOf(spec, inputs));
}

absl::StatusOr<proto::TableState> Stats(const at::Tensor& anchor) {
  GRADWIRE_ASSIGN_OR_RETURN(const TableStats stats, Require(anchor)->Stats());
  proto::TableState state;
  state.set_rows(stats.rows);
  state.set_counted(stats.counted);
  state.set_refused(stats.refused);
  state.set_bytes(stats.bytes);
  return state;
}

absl::Status Put(const at::Tensor& anchor, const at::Tensor& ids, const at::Tensor& values) {
  return Require(anchor)->Put(ids, values);
}

absl::Status Export(const at::Tensor& anchor, const std::string& file) {
  return Require(anchor)->Export(file);
}

absl::StatusOr<std::unique_ptr<RowScan>> OpenScan(const at::Tensor& anchor) {
  return Require(anchor)->Scan();
}
proto::TableState ScanState(RowScan& scan) { return scan.tables()[0]; }

// It has no bytes after the last.
absl::StatusOr<proto::Rows> ScanBlock(RowScan& scan, jlong number) {
  if (static_cast<uint64_t>(number) >= scan.blocks()) return proto::Rows();
  GRADWIRE_ASSIGN_OR_RETURN(proto::Rows rows, scan.Block(number, /*only_ids=*/false));
  rows.clear_table();
  return rows;
}

absl::StatusOr<std::unique_ptr<Store>> NewRows(const at::Tensor& anchor, const std::string& saved) {
  const TableOptions& options = Require(anchor)->options();
  proto::TableState state;
  if (!state.ParseFromString(saved))
    return AboutTable(options.name, Invalid("its file is damaged"));
  GRADWIRE_RETURN_IF_ERROR(CheckSameRows(state.spec(), options));
  return std::make_unique<Store>(std::make_shared<RowStore>(options, state));
}

absl::Status AddRows(Store& store, const std::string& block) {
  proto::Rows rows;
  if (rows.ParseFromString(block)) return store->Load(rows);
  return AboutTable(store->options().name, Invalid("its file is damaged"));
}

absl::Status ReplaceRows(const at::Tensor& anchor, Store& store) {
  return Require(anchor)->Replace(store);
}

at::Tensor Alias(const at::Tensor& tensor) { return tensor; }

// What IdEmbedding does, with a sparse gradient.
absl::StatusOr<at::Tensor> GatherRows(const std::string& name, const at::Tensor& weight,
                                      const at::Tensor& given) {
  const at::Tensor ids = given.to(at::kLong).reshape(-1);
  // A device would have to be waited for.
  if (ids.is_cpu() && ids.numel() > 0) {
    const auto [least, most] = at::aminmax(ids);
    const int64_t worst = least.item<int64_t>() < 0 ? least.item<int64_t>() : most.item<int64_t>();
    if (worst < 0 || worst >= weight.size(0))
      return AboutParameter(name, Invalid("its ids are from 0 to ", weight.size(0) - 1,
                                          ", and it was given ", worst));
  }
  return at::embedding(weight, ids, /*padding_idx=*/-1, /*scale_grad_by_freq=*/false,
                       /*sparse=*/true);
}

}  // namespace

std::vector<JNINativeMethod> TableMethods() {
  return {
      Method<CheckTable>("checkTable"),
      Method<NewTable>("newTable"),
      Method<ShareTable>("shareTable"),
      Method<LookUpAll>("lookUp"),
      Method<PrefetchAll>("prefetch"),
      Method<Stats>("tableStats"),
      Method<Put>("putRows"),
      Method<Export>("exportTable"),
      Method<OpenScan>("openScan"),
      Method<ScanState>("scanState"),
      Method<ScanBlock>("scanBlock"),
      Method<Destroy<RowScan>>("destroyScan"),
      Method<NewRows>("newRows"),
      Method<AddRows>("addRows"),
      Method<ReplaceRows>("replaceRows"),
      Method<Destroy<Store>>("destroyRows"),
      Method<Alias>("alias"),
      Method<GatherRows>("gatherRows"),
  };
}

}  // namespace gradwire::jni
