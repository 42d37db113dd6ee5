// The processes that `//tools/bench -- federated` measures. Each answer is a line of numbers.
//
//   federated_worker aggregate      For each line of input, parses, checks and averages 50 replies.
//   federated_worker draw CLIENTS   For each line, draws 50 clients 1,000 times.
//   federated_worker serve SETTINGS Serves one round at MASTER_PORT, and gives its peak memory.
//   federated_worker upload CLIENTS Is all the clients of that round, at once.

#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <future>
#include <iostream>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/encoding.h"
#include "cc/codec/segment.h"
#include "cc/federated/federated_server.h"
#include "cc/federated/schedule.h"
#include "cc/federated/spec_text.h"
#include "cc/federated/transfer.h"
#include "cc/rpc/client_token.h"
#include "cc/rpc/environment.h"
#include "cc/rpc/federated_dial.h"
#include "cc/rpc/grpc_link.h"
#include "cc/rpc/grpc_server.h"
#include "cc/tensor/host_memory.h"
#include "tools/bench/training/process_status.h"

namespace gradwire::bench {
namespace {

constexpr int kReplies = 50;
constexpr int kTensors = 10;
constexpr int64_t kWidth = 1024;
constexpr size_t kSegmentsInUpload = kTransferBytes / sizeof(float) / kSegmentSize;
// Every weight starts here, so that the server finds changes of up to 96 plausible.
constexpr double kStart = 8;

// Ten matrices, with 10.5 M floats in all.
std::pair<proto::ModelSpec, TensorMap> Model() {
  std::string spec = absl::StrCat("group g0 ", kWidth, " scaled\n");
  TensorMap weights;
  for (int i = 0; i < kTensors; ++i) {
    absl::StrAppendFormat(&spec, "group g%d %d scaled\nparameter w%d [g%d, g%d]\n", i + 1, kWidth,
                          i, i + 1, i);
    weights[absl::StrCat("w", i)] = at::full({kWidth, kWidth}, kStart);
  }
  return {ParseModelSpec(spec).value(), weights};
}

std::vector<proto::Segment> Reply(int client, int64_t width) {
  std::vector<proto::Segment> segments;
  // One block of memory, as a server stages an upload.
  const at::Tensor staged = HostEmpty({kTensors, width * width}, at::kFloat);
  for (int tensor = 0; tensor < kTensors; ++tensor) {
    const at::Tensor values = staged[tensor].copy_(
        at::arange(width * width, at::kFloat).add_(client * (tensor + 1)).remainder_(97));
    for (size_t i = 0; i < SegmentCount(values.numel()); ++i)
      segments.push_back(BorrowedSegment(SegmentOf(Reals(values), i), values));
  }
  return segments;
}

void FillUpload(absl::Span<const proto::Segment> segments, size_t first, int samples,
                proto::ClientRequest::Upload& upload) {
  const auto part = segments.subspan(first, kSegmentsInUpload);
  upload.set_first_segment(first);
  upload.mutable_segments()->Assign(part.begin(), part.end());
  upload.set_last(first + part.size() == segments.size());
  upload.set_samples(samples);
}

// Answers each line with the milliseconds that `work` takes, and then with what `result` gives.
absl::Status Repeat(absl::FunctionRef<absl::Status()> work, absl::FunctionRef<double()> result) {
  for (std::string line; std::getline(std::cin, line);) {
    const absl::Time start = absl::Now();
    GRADWIRE_RETURN_IF_ERROR(work());
    const absl::Duration took = absl::Now() - start;
    std::cout << absl::ToDoubleMilliseconds(took) << ' ' << result() << '\n' << std::flush;
  }
  return absl::OkStatus();
}

// Returns a client's uploads as they cross the network, but for the ticket.
std::vector<absl::Cord> Uploads(int client) {
  const std::vector<proto::Segment> segments = Reply(client, kWidth);
  std::vector<absl::Cord> messages;
  for (size_t first = 0; first < segments.size(); first += kSegmentsInUpload) {
    proto::ClientRequest request;
    request.set_protocol(kFederatedProtocol);
    request.set_client(client);
    FillUpload(segments, first, client + 1, *request.mutable_upload());
    messages.emplace_back(request.SerializeAsString());
  }
  return messages;
}

absl::Status Deliver(FederatedServer& server, int64_t client,
                     const std::vector<absl::Cord>& uploads) {
  proto::ClientRequest request;
  request.set_protocol(kFederatedProtocol);
  request.set_client(client);
  request.mutable_poll();
  GRADWIRE_ASSIGN_OR_RETURN(const proto::ClientReply assigned, server.Handle(request));
  for (const absl::Cord& bytes : uploads) {
    // As from gRPC's buffers, the values are not copied.
    if (!request.ParseFromCord(bytes)) return Invalid("an upload does not parse");
    *request.mutable_ticket() = assigned.assignment().ticket();
    GRADWIRE_RETURN_IF_ERROR(server.Handle(request).status());
  }
  return absl::OkStatus();
}

absl::Status Aggregate() {
  const auto [spec, weights] = Model();
  proto::Federation settings;
  settings.set_clients(kReplies);
  settings.set_weight_by_samples(true);
  GRADWIRE_ASSIGN_OR_RETURN(const auto server, FederatedServer::Create(spec, weights, settings));
  std::vector<std::vector<absl::Cord>> uploads(kReplies);
  for (int client = 0; client < kReplies; ++client) uploads[client] = Uploads(client);
  return Repeat(
      [&] {
        return server
            ->SimulateRound(
                [&](int64_t client) { return Deliver(*server, client, uploads[client]); })
            .status();
      },
      [&] {
        const at::Tensor some = server->Weights()->rbegin()->second.view(-1).narrow(0, 0, 50);
        return some.sub(kStart).sum().item<double>() / static_cast<double>(server->round());
      });
}

absl::Status Draw(int64_t clients) {
  proto::Federation settings;
  settings.set_clients(clients);
  settings.set_per_round(kReplies);
  GRADWIRE_ASSIGN_OR_RETURN(const Schedule schedule, Schedule::Of(settings));
  size_t drawn = 0;
  return Repeat(
      [&] {
        for (int round = 0; round < 1000; ++round) drawn = schedule.Draw(round, 0).size();
        return absl::OkStatus();
      },
      [&] { return static_cast<double>(drawn); });
}

// Answers with the growth of this process's memory in MiB, and the replies that it accepted.
absl::Status Serve(const std::string& text, const Address& address, const Security& security) {
  proto::Federation settings;
  if (!google::protobuf::TextFormat::ParseFromString(text, &settings))
    return Invalid("bad settings");
  const double before = Kilobytes("RssAnon:");
  std::shared_ptr<FederatedServer> server;
  {
    const auto [spec, weights] = Model();
    GRADWIRE_ASSIGN_OR_RETURN(server, FederatedServer::Create(spec, weights, settings));
  }
  GRADWIRE_ASSIGN_OR_RETURN(const auto hosted,
                            GrpcServer::Start({address, security, std::nullopt, server}));
  GRADWIRE_ASSIGN_OR_RETURN(const proto::RoundReport report, server->RunRound());
  std::cout << (Kilobytes("VmHWM:") - Kilobytes("RssFile:") - before) / 1024 << ' '
            << report.accepted() << '\n'
            << std::flush;
  return absl::OkStatus();
}

// Downloads and uploads as a FederatedClient does, but holds no model of its own.
absl::Status PlayClient(const FederatedLink& link, int64_t id,
                        const std::map<double, std::vector<proto::Segment>>& replies) {
  proto::ClientRequest request;
  request.set_protocol(kFederatedProtocol);
  request.set_client(id);
  request.set_hold_millis(absl::ToInt64Milliseconds(kLongestHold));
  const auto ask = [&]() -> absl::StatusOr<proto::ClientReply> {
    for (absl::Duration pause = absl::Milliseconds(2);;
         pause = std::min(2 * pause, absl::Milliseconds(500))) {
      absl::StatusOr<proto::ClientReply> reply = link(request);
      if (reply.ok() ? !reply->wait() : !absl::IsUnavailable(reply.status())) return reply;
      absl::SleepFor(pause);
    }
  };
  request.mutable_poll();
  GRADWIRE_ASSIGN_OR_RETURN(const proto::ClientReply assigned, ask());
  *request.mutable_ticket() = assigned.assignment().ticket();
  const std::vector<proto::Segment>& segments = replies.at(assigned.assignment().rate());
  for (size_t next = 0; next < segments.size();) {
    request.mutable_download()->set_first_segment(next);
    GRADWIRE_ASSIGN_OR_RETURN(const proto::ClientReply reply, ask());
    next += reply.segments_size();
  }
  for (proto::ClientRequest::Upload& upload = *request.mutable_upload();;) {
    GRADWIRE_ASSIGN_OR_RETURN(const proto::ClientReply reply, ask());
    if (reply.next_segment() == segments.size()) return absl::OkStatus();
    FillUpload(segments, reply.next_segment(), 1, upload);
  }
}

absl::Status Upload(int64_t clients, const Address& address, const Security& security) {
  const std::map<double, std::vector<proto::Segment>> replies = {{1, Reply(0, kWidth)},
                                                                 {0.25, Reply(0, kWidth / 4)}};
  std::vector<std::future<absl::Status>> all;
  for (int64_t id = 0; id < clients; ++id) {
    Security own = security;
    own.token = ClientToken(security.token, id);
    GRADWIRE_ASSIGN_OR_RETURN(FederatedLink link, DialFederatedServer(address.ToString(), own));
    all.push_back(
        std::async(std::launch::async, PlayClient, std::move(link), id, std::cref(replies)));
  }
  for (auto& each : all) GRADWIRE_RETURN_IF_ERROR(each.get());
  std::cout << "0 0\n" << std::flush;
  return absl::OkStatus();
}

absl::Status Run(const std::vector<std::string>& words) {
  if (!words.empty() && words[0] == "aggregate") return Aggregate();
  GRADWIRE_ASSIGN_OR_RETURN(const Security security, SecurityFromEnvironment());
  GRADWIRE_ASSIGN_OR_RETURN(const Address address,
                            Address::Parse("127.0.0.1:" + ProcessEnvironment("MASTER_PORT")));
  if (words.size() == 2 && words[0] == "serve") return Serve(words[1], address, security);
  int64_t clients = 0;
  if (words.size() != 2 || !absl::SimpleAtoi(words[1], &clients))
    return Invalid("see federated_worker.cc for its usage");
  return words[0] == "draw" ? Draw(clients) : Upload(clients, address, security);
}

}  // namespace
}  // namespace gradwire::bench

int main(int argc, char** argv) {
  const absl::Status status =
      gradwire::CatchAsStatus([&] { return gradwire::bench::Run({argv + 1, argv + argc}); });
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
