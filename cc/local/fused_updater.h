#ifndef GRADWIRE_CC_LOCAL_FUSED_UPDATER_H_
#define GRADWIRE_CC_LOCAL_FUSED_UPDATER_H_

#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/local/fused_shard.h"
#include "cc/local/push.h"
#include "cc/local/updater.h"

namespace gradwire {

// Updates through a FusedShard.
class FusedUpdater : public Updater {
 public:
  explicit FusedUpdater(std::shared_ptr<FusedShard> shard) : shard_(std::move(shard)) {}

  bool Fuses() const override { return true; }

  absl::StatusOr<ParameterId> Declare(std::string name) { return shard_->Declare(std::move(name)); }
  absl::StatusOr<PushReport> Prepare(const Push& push) override { return shard_->Prepare(push); }
  absl::Status Commit(double scale) override { return shard_->Commit(scale); }
  void Abort() override { shard_->Abort(); }

 private:
  std::shared_ptr<FusedShard> shard_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_FUSED_UPDATER_H_
