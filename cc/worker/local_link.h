#ifndef GRADWIRE_CC_WORKER_LOCAL_LINK_H_
#define GRADWIRE_CC_WORKER_LOCAL_LINK_H_

#include <memory>
#include <string>
#include <utility>

#include "cc/server/shard.h"
#include "cc/worker/link.h"

namespace gradwire {

// A Link that is a function call.
class LocalLink : public Link {
 public:
  explicit LocalLink(std::shared_ptr<Shard> shard) : shard_(std::move(shard)) {}

  bool SharesMemory() const override { return true; }

  absl::StatusOr<ParameterId> Declare(std::string name) override {
    return shard_->Declare(std::move(name));
  }
  absl::StatusOr<PushReport> Prepare(const Push& push) override { return shard_->Prepare(push); }
  absl::Status Commit(double scale) override { return shard_->Commit(scale); }
  void Abort() override { shard_->Abort(); }

 private:
  std::shared_ptr<Shard> shard_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_LOCAL_LINK_H_
