#include "cc/rpc/metrics.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

using Worker = proto::JobStatus::Worker;

constexpr size_t kMostRequestBytes = 8192;
constexpr absl::Duration kLongestRequest = absl::Seconds(2);

bool Await(int socket, int16_t events, absl::Time deadline) {
  pollfd wanted{socket, events, 0};
  const int64_t millis = absl::ToInt64Milliseconds(deadline - absl::Now());
  return millis > 0 && poll(&wanted, 1, static_cast<int>(millis)) > 0;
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

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(
    const Address& address, std::function<std::string()> text) {
  GRADWIRE_ASSIGN_OR_RETURN(BoundSocket socket, BoundSocket::At(address));
  if (listen(socket.descriptor(), SOMAXCONN) != 0)
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot listen on ", address.ToString()));
  return absl::WrapUnique(new MetricsServer(std::move(socket), std::move(text)));
}

MetricsServer::MetricsServer(BoundSocket socket, std::function<std::string()> text)
    : socket_(std::move(socket)), text_(std::move(text)) {
  thread_ = std::thread([this] {
    while (!stopping_) {
      if (!Await(socket_.descriptor(), POLLIN, absl::Now() + absl::Milliseconds(200))) continue;
      const int connection =
          accept4(socket_.descriptor(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
      if (connection < 0) {
        absl::SleepFor(absl::Milliseconds(10));
        continue;
      }
      CatchAsStatus([&] {
        Serve(connection);
        return absl::OkStatus();
      }).IgnoreError();
      close(connection);
    }
  });
}

MetricsServer::~MetricsServer() {
  stopping_ = true;
  shutdown(socket_.descriptor(), SHUT_RDWR);
  thread_.join();
}

void MetricsServer::Serve(int connection) const {
  const absl::Time deadline = absl::Now() + kLongestRequest;
  std::string request;
  while (!absl::StrContains(request, "\r\n\r\n")) {
    std::array<char, 1024> part{};
    const ssize_t size =
        Await(connection, POLLIN, deadline) ? recv(connection, part.data(), part.size(), 0) : 0;
    if (size <= 0 || request.size() > kMostRequestBytes) return;
    request.append(part.data(), size);
  }
  const bool found =
      absl::StartsWith(request, "GET /metrics ") || absl::StartsWith(request, "GET /metrics?");
  const std::string body = found ? text_() : "The only page is /metrics.\n";
  const std::string reply =
      absl::StrCat("HTTP/1.1 ", found ? "200 OK" : "404 Not Found",
                   "\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: ", body.size(),
                   "\r\nConnection: close\r\n\r\n", body);
  for (absl::string_view rest = reply; !rest.empty() && Await(connection, POLLOUT, deadline);) {
    const ssize_t size = send(connection, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (size <= 0) return;
    rest.remove_prefix(size);
  }
}

}  // namespace gradwire
