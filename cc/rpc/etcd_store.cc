#include "cc/rpc/etcd_store.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/rpc/address.h"
#include "cc/rpc/grpc_link.h"
#include "proto/etcd.pb.h"

namespace gradwire {
namespace {

using proto::etcd::TxnRequest;
using proto::etcd::TxnResponse;

constexpr absl::string_view kScheme = "etcd://";

std::string Variable(const char* name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): we never set any.
  return std::string(absl::NullSafeStringView(std::getenv(name)));
}

// A view's bytes may differ from one serialization to the next, so a second key says which it is.
TxnRequest Transaction(const proto::Proposal& proposal) {
  const std::string view_key = absl::StrCat("gradwire/", proposal.key(), "/view");
  const std::string stamp_key = absl::StrCat("gradwire/", proposal.key(), "/stamp");
  const auto stamp = [](uint64_t job, uint64_t number) {
    return absl::StrCat(absl::Hex(job), "-", number);
  };
  TxnRequest request;
  if (proposal.has_next()) {
    TxnRequest::Compare& compare = *request.add_compare();
    compare.set_key(stamp_key);
    if (proposal.job() == 0) {
      compare.set_version(0);
    } else {
      compare.set_target(TxnRequest::Compare::VALUE);
      compare.set_value(stamp(proposal.job(), proposal.number()));
    }
    const proto::View& next = proposal.next();
    for (const auto& [key, value] : {std::pair(stamp_key, stamp(next.job(), next.number())),
                                     std::pair(view_key, next.SerializeAsString())}) {
      TxnRequest::Operation::Put& put = *request.add_success()->mutable_put();
      put.set_key(key);
      put.set_value(value);
    }
  }
  request.add_success()->mutable_range()->set_key(view_key);
  request.add_failure()->mutable_range()->set_key(view_key);
  return request;
}

absl::StatusOr<proto::View> ViewIn(const absl::StatusOr<TxnResponse>& response) {
  if (absl::IsUnimplemented(response.status()))
    return absl::UnimplementedError("what listens there is not etcd");
  GRADWIRE_RETURN_IF_ERROR(response.status());
  if (response->results().empty()) return absl::InternalError("etcd has answered with no result");
  proto::View view;
  const auto& pairs = response->results().rbegin()->range().pairs();
  if (!pairs.empty() && !view.ParseFromString(pairs[0].value()))
    return absl::DataLossError("the job's key holds something other than a view");
  return view;
}

class EtcdStore : public ViewStore {
 public:
  explicit EtcdStore(std::vector<Dialer::EtcdLink> members) : members_(std::move(members)) {}

  void Propose(const proto::Proposal& proposal, Done<proto::View> done) override {
    const size_t turn = turn_;
    members_[turn % members_.size()](
        Transaction(proposal),
        [this, turn, done = std::move(done)](const absl::StatusOr<TxnResponse>& response) {
          if (size_t tried = turn; !response.ok()) turn_.compare_exchange_strong(tried, turn + 1);
          done(ViewIn(response));
        });
  }

 private:
  // First, since the links wait for their calls as they go.
  std::atomic<size_t> turn_ = 0;
  const std::vector<Dialer::EtcdLink> members_;
};

}  // namespace

bool IsEtcd(const std::string& store) { return absl::StartsWithIgnoreCase(store, kScheme); }

std::string FirstAddressOf(const std::string& store) {
  return store.substr(0, store.find(',')).substr(IsEtcd(store) ? kScheme.size() : 0);
}

absl::StatusOr<std::unique_ptr<ViewStore>> ConnectEtcd(const std::string& store,
                                                       absl::Duration timeout) {
  const Security security{"", Variable("ETCDCTL_CACERT"), Variable("ETCDCTL_CERT"),
                          Variable("ETCDCTL_KEY")};
  // A member that is silent then costs a try so little that another is reached in time.
  GRADWIRE_ASSIGN_OR_RETURN(const Dialer dialer,
                            Dialer::Create(security, timeout / 4, timeout / 20));
  std::vector<Dialer::EtcdLink> members;
  for (const absl::string_view each : absl::StrSplit(store.substr(kScheme.size()), ',')) {
    GRADWIRE_ASSIGN_OR_RETURN(const Address address, Address::Parse(each));
    members.push_back(dialer.ConnectEtcd(address.ToString()));
  }
  return std::make_unique<EtcdStore>(std::move(members));
}

}  // namespace gradwire
