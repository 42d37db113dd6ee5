#include "cc/federated/waiting_room.h"

#include "cc/federated/round_context.h"

namespace gradwire {

uint64_t WaitingRoom::Hold(Call call) {
  const int64_t client = call.request.client();
  if (held_.count(client) > 0) Answer(client, WaitReply());
  Queue* const queue =
      call.request.has_poll() ? nullptr : &queues_[call.request.has_upload() ? 1 : 0];
  Held& held = held_[client] = {std::move(call), ++last_number_, queue};
  if (queue != nullptr) held.place = queue->insert(queue->end(), client);
  return held.number;
}

void WaitingRoom::Release(int64_t client, uint64_t number) {
  if (const auto found = held_.find(client); found != held_.end() && found->second.number == number)
    Answer(client, WaitReply());
}

void WaitingRoom::ReleaseAll() {
  while (!held_.empty()) Answer(held_.begin()->first, WaitReply());
}

void WaitingRoom::RetryPolls(absl::Span<const int64_t> clients, Serve serve) {
  for (const int64_t client : clients) {
    if (const auto found = held_.find(client);
        found != held_.end() && found->second.queue == nullptr)
      Retry(client, serve);
  }
}

void WaitingRoom::RetryQueues(Serve serve, bool stops_at_wait) {
  for (Queue& queue : queues_) {
    for (auto next = queue.begin(); next != queue.end();) {
      if (!Retry(*next++, serve) && stops_at_wait) break;
    }
  }
}

// One that has gone would keep a turn until it was seen to stall.
bool WaitingRoom::Retry(int64_t client, Serve serve) {
  const Call& call = held_.at(client).call;
  const bool is_gone = call.is_gone();
  absl::StatusOr<proto::ClientReply> reply = is_gone ? WaitReply() : serve(call.request);
  if (!is_gone && reply.ok() && reply->wait()) return false;
  Answer(client, std::move(reply));
  return true;
}

void WaitingRoom::Answer(int64_t client, absl::StatusOr<proto::ClientReply> reply) {
  Held held = std::move(held_.extract(client).mapped());
  if (held.queue != nullptr) held.queue->erase(held.place);
  answers_.emplace_back([done = std::move(held.call.done), reply = std::move(reply)]() mutable {
    done(std::move(reply));
  });
}

}  // namespace gradwire
