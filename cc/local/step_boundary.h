#ifndef GRADWIRE_CC_LOCAL_STEP_BOUNDARY_H_
#define GRADWIRE_CC_LOCAL_STEP_BOUNDARY_H_

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "cc/local/model_tensor.h"
#include "cc/local/push.h"
#include "cc/tensor/assign.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

// A copy of what a forward pass changes, buffers and random state, as it was at
// the end of the last step. It knows a buffer by its id or else its name, since a
// forward pass may put another tensor in its place. The functions pass over what
// is not a buffer, and throw what ATen throws. Not safe for concurrent use.
class StepBoundary {
 public:
  // Makes Mark copy the default generator of `device` too, if it has one.
  void WatchGenerator(at::Device device);

  // Copies all the buffers and the generators' states. Keeps no reference to a buffer.
  void Mark(ModelSpan buffers);

  // Copies these buffers again, which the program has loaded since, and leaves the rest.
  void Amend(ModelSpan buffers);

  // Call it after the Mark of a step that was applied, or deferred.
  void NoteStep() { stepped_ = is_checked_ = true; }

  // Returns the first buffer that holds a NaN or an infinity that is not meant, or null. Either is
  // meant in a buffer that started with one. So is an infinity that came with the first step or
  // with a new shape, as in a mask that is built on demand.
  const ModelTensor* FindSpoiled(ModelSpan buffers);

  // Returns what a device must check in place of FindSpoiled, with the names that `name_of` gives.
  // It returns nothing if a buffer needs the host: one that is new, loaded, reshaped, a view, or
  // there.
  std::optional<std::vector<Suspect>> Suspects(
      ModelSpan buffers, absl::FunctionRef<std::string(const ModelTensor&)> name_of) const;

  // Gives the buffers their marked values.
  void PutBack(ModelSpan buffers) const;

  // The same if `skip`, as in Gate, says so. Suspects must have accepted them. It does not wait.
  void PutBackIf(const at::Tensor& skip, ModelSpan buffers) const;

  // Returns the marked copy of the first replica, or the replica if there is none.
  at::Tensor AsMarked(const ModelTensor& tensor) const;

  // The same for a buffer that is given with no replicas. It is undefined if there is no copy.
  at::Tensor MarkedCopy(const ModelTensor& buffer) const;

  // Whether this is a buffer whose marked copy holds nothing but what is meant.
  bool IsSound(const ModelTensor& tensor) const;

  // Whether any mark has found it with another shape or type than the one before.
  bool WasReshaped(const ModelTensor& tensor) const;

  // The marked states, by device.
  const TensorMap& random() const { return random_; }

  // Gives the generators these states, which are named as in random().
  void SetGenerators(const TensorMap& states);

 private:
  struct Record {
    bool Allows(const at::Tensor& values, bool any_infinity) const;

    // One for each replica.
    std::vector<at::Tensor> copies;
    uint64_t mark = 0;
    bool allows_nan = false;
    bool allows_infinity = false;
    bool reshaped = false;
  };

  // Returns null unless the last Mark had this buffer.
  const Record* Find(const ModelTensor& tensor) const;
  Record& RecordOf(const ModelTensor& buffer);
  std::vector<Assignment> WayBack(ModelSpan buffers) const;

  absl::flat_hash_map<ParameterId, Record> by_id_;
  absl::flat_hash_map<std::string, Record> by_name_;
  uint64_t marks_ = 0;
  bool stepped_ = false;
  // Whether the copies hold what a step has found sound.
  bool is_checked_ = false;
  std::map<std::string, at::Generator> generators_;
  TensorMap random_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_STEP_BOUNDARY_H_
