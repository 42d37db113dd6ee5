#ifndef GRADWIRE_CC_SERVER_WITNESS_H_
#define GRADWIRE_CC_SERVER_WITNESS_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "proto/view.pb.h"

namespace gradwire {

// Decides the views of jobs, by taking the first proposal for each. It keeps them only in memory.
// Once restarted it has none, and so takes no proposal that builds on one. Safe for concurrent use.
class Witness {
 public:
  // As view.proto describes it.
  proto::View Decide(const proto::Proposal& proposal);

  // The last that it has decided, of any job. It is empty if there is none.
  proto::View Newest() const;

 private:
  struct Entry {
    proto::View view;
    uint64_t last_used = 0;
  };

  mutable absl::Mutex mutex_;
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  proto::View newest_ ABSL_GUARDED_BY(mutex_);
  uint64_t uses_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_WITNESS_H_
