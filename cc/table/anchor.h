// A model has an *anchor* for each of its tables: a parameter of the table's width, with no rows.
// By that the table gets its name, its optimizer and its learning rate, and is frozen, as any
// parameter is. Each replica of it collects the gradients of the rows that it has looked up.
//
// The functions throw what ATen throws. They are safe for concurrent use, except for Attach.

#ifndef GRADWIRE_CC_TABLE_ANCHOR_H_
#define GRADWIRE_CC_TABLE_ANCHOR_H_

#include <ATen/core/Tensor.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cc/table/row_set.h"
#include "cc/table/table.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

// Makes `anchor` stand for `table`, unless it stands for one already.
void AttachTable(const at::Tensor& anchor, std::shared_ptr<Table> table);

// Returns null for any other tensor.
std::shared_ptr<Table> TableOf(const at::Tensor& tensor);

// A model's tables, by their anchors' names.
using Tables = std::map<std::string, std::shared_ptr<Table>>;
Tables TablesAmong(const TensorMap& parameters);

// For a backward pass. It also gives the anchor a `.grad`, so that zeroing that drops what came
// before.
void AddRowGradient(const at::Tensor& anchor, RowSet gradient);

// Appends what it has collected. Returns InvalidArgument if the program has written to its `.grad`
// since the last backward pass, as to scale it.
absl::Status GetRowGradients(const at::Tensor& anchor, std::vector<RowSet>& gradients);

// Returns FailedPrecondition if an optimizer that knows nothing of tables has stepped the anchor.
absl::Status CheckSteppedByRows(const at::Tensor& anchor);

// These two take any tensor.
bool HasRowGradients(const at::Tensor& tensor);
void DropRowGradients(const at::Tensor& tensor);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_ANCHOR_H_
