#ifndef GRADWIRE_CC_FEDERATED_ROUND_CONTEXT_H_
#define GRADWIRE_CC_FEDERATED_ROUND_CONTEXT_H_

#include "cc/federated/global_model.h"
#include "cc/federated/model_layout.h"
#include "cc/federated/schedule.h"
#include "cc/federated/transfer.h"
#include "proto/federated.pb.h"
#include "proto/rounds.pb.h"

namespace gradwire {

// What the parts of a federated server share. All of it must outlive them.
struct RoundContext {
  const proto::Federation& settings() const { return schedule.settings(); }

  const ModelLayout& layout;
  const Schedule& schedule;
  const Codecs& codecs;
  GlobalModel& model;
  // Gets the refusals and the bytes as they happen.
  proto::RoundReport& report;
};

// Tells a client to ask again.
inline proto::ClientReply WaitReply() {
  proto::ClientReply reply;
  reply.set_wait(true);
  return reply;
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_ROUND_CONTEXT_H_
