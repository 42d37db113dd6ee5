#ifndef GRADWIRE_CC_CLIENT_VIEW_STORE_H_
#define GRADWIRE_CC_CLIENT_VIEW_STORE_H_

#include "cc/base/async.h"
#include "proto/view.pb.h"

namespace gradwire {

// What decides a job's views: a witness, or etcd. Destroying it breaks off its calls, whose `done`
// may then still be called. Safe for concurrent use.
class ViewStore {
 public:
  virtual ~ViewStore() = default;

  // Makes one try at the proposal, as view.proto describes it, and does not wait. The result is
  // Unavailable if it may not have arrived and can be repeated. It comes within a fifth of the
  // job's timeout.
  virtual void Propose(const proto::Proposal& proposal, Done<proto::View> done) = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_VIEW_STORE_H_
