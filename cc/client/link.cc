#include "cc/client/link.h"

#include <utility>

#include "absl/strings/cord.h"

namespace gradwire {
namespace {

constexpr absl::string_view kRefusal = "gradwire.refused";

class WitnessStore : public ViewStore {
 public:
  explicit WitnessStore(std::unique_ptr<Link> link) : link_(std::move(link)) {}

  void Propose(const proto::Proposal& proposal, Done<proto::View> done) override {
    proto::CoordinatorRequest request;
    *request.mutable_proposal() = proposal;
    link_->Ask(request, [done = std::move(done)](absl::StatusOr<proto::CoordinatorReply> reply) {
      if (!reply.ok()) {
        done(reply.status());
        return;
      }
      if (!reply->has_view()) {
        done(absl::UnimplementedError("it is no witness of this release"));
        return;
      }
      done(std::move(*reply->mutable_view()));
    });
  }

 private:
  const std::unique_ptr<Link> link_;
};

}  // namespace

absl::Status Refused(absl::string_view message) {
  absl::Status status = absl::UnavailableError(message);
  status.SetPayload(kRefusal, absl::Cord());
  return status;
}

bool IsRefused(const absl::Status& status) { return status.GetPayload(kRefusal).has_value(); }

std::unique_ptr<ViewStore> Network::ConnectStore(const std::string& store) {
  return std::make_unique<WitnessStore>(Connect(store));
}

}  // namespace gradwire
