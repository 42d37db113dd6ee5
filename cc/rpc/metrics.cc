#include "cc/rpc/metrics.h"

#include <httplib.h>
#include <sys/socket.h>

#include <csignal>
#include <thread>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/plan/view.h"

namespace gradwire {
namespace {

using Worker = proto::JobStatus::Worker;

constexpr int kMostWaitingCallers = 16;
constexpr int kLongestSilenceSeconds = 2;

// The library's constructor has the whole process ignore SIGPIPE, which is the host's to decide.
std::unique_ptr<httplib::Server> NewHttpServer() {
  struct sigaction before{};
  sigaction(SIGPIPE, nullptr, &before);
  auto server = std::make_unique<httplib::Server>();
  sigaction(SIGPIPE, &before, nullptr);
  return server;
}

}  // namespace

std::string MetricsText(const proto::JobStatus& status) {
  std::string text;
  const auto declare = [&](const char* name, const char* help) {
    absl::StrAppendFormat(&text, "# HELP gradwire_%s %s\n# TYPE gradwire_%s %s\n", name, help, name,
                          absl::EndsWith(name, "_total") ? "counter" : "gauge");
  };
  const auto of_job = [&](const char* name, const char* help, auto value) {
    declare(name, help);
    absl::StrAppend(&text, "gradwire_", name, " ", value, "\n");
  };
  const auto of_workers = [&](const char* name, const char* help, auto value) {
    declare(name, help);
    for (const Worker& each : status.workers())
      absl::StrAppend(&text, "gradwire_", name, "{rank=\"", each.rank(), "\"} ", value(each), "\n");
  };
  of_job("shard_bytes", "The weights, state and memories that this shard holds.",
         status.shard_bytes());
  of_job("training", "1 while this server coordinates a job.",
         status.state() == "training" ? 1 : 0);
  of_job("step", "The steps that the job has made.", status.steps());
  if (const proto::View& view = status.view(); status.has_view()) {
    of_job("view", "The number of the job's view.", view.number());
    of_job("view_processes", "The workers and servers in it.", view.hosts_size());
    of_job("copies", "The holders of the shard that has the fewest.", LeastCopies(view));
    of_job("losses_total", "The processes that the job has lost.", view.losses());
    of_job("repairs_total", "How often shards have been copied.", view.repairs());
  }
  of_workers("worker_up", "0 if the worker is gone.",
             [](const Worker& each) { return each.state() == "gone" ? 0 : 1; });
  of_workers("worker_step", "The steps that the worker has made.",
             [](const Worker& each) { return each.steps(); });
  of_workers("worker_silent_seconds", "The time since the worker's last contact.",
             [](const Worker& each) { return each.silent_seconds(); });
  of_workers("worker_wait_seconds_total", "The time that it has waited for others.",
             [](const Worker& each) { return each.total_wait_seconds(); });
  of_workers("worker_sent_bytes_total", "What its steps have sent.",
             [](const Worker& each) { return each.traffic().up(); });
  of_workers("worker_received_bytes_total", "What its steps have received.",
             [](const Worker& each) { return each.traffic().down(); });
  of_workers("worker_dense_bytes_total", "What either would be with no compression.",
             [](const Worker& each) { return each.traffic().dense(); });
  return text;
}

struct MetricsServer::State {
  const std::unique_ptr<httplib::Server> http = NewHttpServer();
  int port = 0;
  std::thread listener;
};

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(
    const Address& address, std::function<std::string()> text) {
  // The library does not say why it cannot listen.
  GRADWIRE_RETURN_IF_ERROR(BoundSocket::At(address).status());
  auto state = std::make_unique<State>();
  httplib::Server& http = *state->http;
  http.new_task_queue = [] { return new httplib::ThreadPool(1, 1, kMostWaitingCallers); };
  // Its default is SO_REUSEPORT, under which two servers would share a port.
  http.set_socket_options(
      [](int socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
  http.set_keep_alive_max_count(1)
      .set_keep_alive_timeout(kLongestSilenceSeconds)
      .set_read_timeout(kLongestSilenceSeconds)
      .set_write_timeout(kLongestSilenceSeconds)
      .set_payload_max_length(0);
  http.Get("/metrics",
           [text = std::move(text)](const httplib::Request& /*request*/, httplib::Response& reply) {
             reply.set_content(text(), "text/plain; version=0.0.4");
           });
  state->port = address.port == 0 ? http.bind_to_any_port(address.host) : address.port;
  if (state->port < 0 || (address.port != 0 && !http.bind_to_port(address.host, address.port)))
    return absl::AlreadyExistsError(
        absl::StrCat("cannot listen on ", address.ToString(), ": the port is taken"));
  state->listener = std::thread([&http] {
    // If it cannot start its threads, there are no metrics, and training goes on.
    if (!CatchAsStatus([&] { return absl::StatusOr<bool>(http.listen_after_bind()); }).ok())
      http.decommission();
  });
  // Until then it would not hear `stop`.
  http.wait_until_ready();
  return absl::WrapUnique(new MetricsServer(std::move(state)));
}

MetricsServer::MetricsServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

MetricsServer::~MetricsServer() {
  state_->http->stop();
  state_->listener.join();
}

int MetricsServer::port() const { return state_->port; }

}  // namespace gradwire
