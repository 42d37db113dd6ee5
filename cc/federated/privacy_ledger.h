#ifndef GRADWIRE_CC_FEDERATED_PRIVACY_LEDGER_H_
#define GRADWIRE_CC_FEDERATED_PRIVACY_LEDGER_H_

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "cc/base/file_system.h"
#include "proto/federated.pb.h"

namespace gradwire {

// The record of the private rounds that have been run. It has a file of its own beside the
// checkpoints, since those are written too late, and a run may go back to an older one. Not safe
// for concurrent use.
class PrivacyLedger {
 public:
  // With no folder, it is only in memory.
  PrivacyLedger(FileSystem& files, const std::string& folder)
      : files_(files), path_(folder.empty() ? "" : folder + "/privacy.txtpb") {}

  // Reads the file. If that has been lost or has fewer rounds, it takes the checkpoint's copy.
  absl::Status Read(const proto::PrivacyLedger& in_checkpoint);

  // Durably adds one round. Even if that fails, the round counts in this process.
  absl::Status Record(double chance, double noise_multiplier);

  const proto::PrivacyLedger& entries() const { return entries_; }
  int64_t Rounds() const;

  // What has been spent, or would be after `more` rounds like this.
  double Epsilon(double delta, double chance, double noise_multiplier, int64_t more) const;

 private:
  FileSystem& files_;
  const std::string path_;
  proto::PrivacyLedger entries_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_PRIVACY_LEDGER_H_
