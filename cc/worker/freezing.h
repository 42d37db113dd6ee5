#ifndef GRADWIRE_CC_WORKER_FREEZING_H_
#define GRADWIRE_CC_WORKER_FREEZING_H_

#include <map>
#include <string>
#include <vector>

#include "cc/local/model_tensor.h"
#include "proto/checkpoint.pb.h"

namespace gradwire {

// Which parameters a C++ program has frozen or unfrozen while it trained. A resumed program does
// not pass those lines again. What it does before its first step is its own choice, and is not
// recorded. The model may only grow. Not safe for concurrent use.
class Freezing {
 public:
  // Call it at each step, and before Save.
  void Observe(ModelSpan model);

  void Save(proto::RunState& state) const;
  void Restore(const proto::RunState& state, ModelSpan model);

 private:
  std::vector<bool> trains_;
  std::map<std::string, bool> changed_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_FREEZING_H_
