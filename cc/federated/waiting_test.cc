#include <ATen/core/Tensor.h>
#include <ATen/ops/full.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <future>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/status_macros.h"
#include "cc/federated/federated_client.h"
#include "cc/federated/federated_server.h"
#include "cc/federated/transfer.h"
#include "cc/testing/federation.h"
#include "cc/testing/manual_env.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::Equal;
using testing::Fetch;
using ::testing::HasSubstr;
using testing::IsInvalid;
using testing::kVector;
using testing::ManualEnv;
using testing::Simulation;

// Calls that the server may hold, each with its answer once that has come.
struct Callers {
  void Call(int64_t id, proto::ClientRequest request) {
    request.set_protocol(kFederatedProtocol);
    request.set_client(id);
    request.set_hold_millis(5000);
    answers.erase(id);
    server.Handle(
        request,
        [this, id](absl::StatusOr<proto::ClientReply> reply) { answers[id] = std::move(reply); },
        [this, id] { return id == gone; });
  }

  void Poll(int64_t id) {
    proto::ClientRequest request;
    request.mutable_poll();
    Call(id, request);
  }

  FederatedServer& server;
  std::map<int64_t, absl::StatusOr<proto::ClientReply>> answers;
  int64_t gone = -1;
};

TEST(WaitingTest, APollIsHeldUntilItsClientIsDrawnItsTimeIsUpOrTrainingEnds) {
  ManualEnv env;
  const Simulation simulation(kVector, "clients: 10 per_round: 3", FileSystem::Posix(), &env);
  Callers callers{*simulation.server};
  for (int64_t id = 0; id < 10; ++id) callers.Poll(id);
  EXPECT_TRUE(callers.answers.empty());
  const proto::RoundReport report = simulation.Play([] {});
  EXPECT_EQ(callers.answers.size(), 3);
  for (const proto::RoundReport::Client& each : report.clients())
    EXPECT_TRUE(callers.answers.at(each.id())->has_assignment());
  env.Pass(absl::Seconds(6));
  EXPECT_EQ(callers.answers.size(), 10);
  callers.Poll(0);
  simulation.server->Finish();
  EXPECT_TRUE(callers.answers.at(0)->wait());
  callers.Poll(0);
  EXPECT_TRUE(callers.answers.at(0)->finished());
}

TEST(WaitingTest, TurnsGoInTheOrderOfAskingAndNotToThoseThatHaveHungUp) {
  const Simulation simulation("parameter w [3000000]", "clients: 5");
  Callers callers{*simulation.server};
  simulation.Play([&] {
    proto::ClientRequest request;
    for (const int64_t id : {0, 3, 2, 1, 4}) {
      callers.Poll(id);
      *request.mutable_ticket() = callers.answers.at(id)->assignment().ticket();
      request.mutable_upload();
      callers.Call(id, request);
    }
    EXPECT_EQ(callers.answers.size(), 1);
    callers.gone = 3;
    request.mutable_decline();
    callers.Call(0, request);
    EXPECT_TRUE(callers.answers.at(3)->wait());
    EXPECT_FALSE(callers.answers.at(2)->wait());
    EXPECT_EQ(callers.answers.size(), 3);
  });
  EXPECT_THAT(callers.answers.at(4), testing::FailsWith(absl::StatusCode::kAborted, "is over"));
}

TEST(WaitingTest, ASmallReplyTakesThreeCallsHoweverManyClientsThereAre) {
  const Simulation simulation(kVector, "clients: 200");
  int calls = 0;
  const FederatedLink link = [&](const proto::ClientRequest& request) {
    ++calls;
    return simulation.server->Handle(request);
  };
  const proto::RoundReport report = simulation.Play([&] {
    std::vector<FederatedClient> clients;
    std::vector<ClientTask> tasks(200);
    for (int64_t id = 0; id < 200; ++id)
      tasks[id] = Fetch(clients.emplace_back(link, ClientOptions{id}), 1);
    for (int64_t id = 0; id < 200; ++id) EXPECT_EQ(clients[id].Reply(tasks[id]).value(), "");
  });
  EXPECT_EQ(report.accepted(), 200);
  EXPECT_EQ(calls, 600);
}

TEST(WaitingTest, TheTimeThatACallWasHeldDoesNotUseUpAClientsPatience) {
  absl::Time broke = absl::InfiniteFuture();
  const FederatedLink link = [&](const proto::ClientRequest& /*request*/) {
    if (broke == absl::InfiniteFuture()) absl::SleepFor(absl::Milliseconds(300));
    broke = std::min(broke, absl::Now());
    return absl::UnavailableError("the connection broke");
  };
  EXPECT_FALSE(FederatedClient(link, {0, 1, absl::Milliseconds(400), absl::Milliseconds(10)})
                   .Next(/*wait=*/true)
                   .ok());
  EXPECT_GE(absl::Now() - broke, absl::Milliseconds(390));
}

TEST(BufferedTest, ASlowClientsReplyCountsInALaterRoundForLess) {
  const Simulation simulation("parameter w [2]\nstatistic var [2]",
                              "clients: 2 per_round: 1 concurrency: 2");
  FederatedClient slow = simulation.Client(0);
  FederatedClient fast = simulation.Client(1);
  ClientTask late;
  for (int round = 0; round < 3; ++round) {
    const proto::RoundReport report = simulation.Play([&] {
      if (round == 0) late = Fetch(slow, 8);
      ClientTask task = Fetch(fast, 1);
      task.weights["var"].fill_(0.25);
      EXPECT_EQ(fast.Reply(task).value(), "");
    });
    EXPECT_THAT(DescribeRound(report), HasSubstr("is done: 1 of 1 clients"));
  }
  // It is busy, and so is left out.
  EXPECT_EQ(
      simulation.server->SimulateEvaluation(2, [](int64_t /*id*/) { return absl::OkStatus(); })
          ->clients_size(),
      1);
  // It replies between two rounds, and waits for the next.
  late.weights["var"].fill_(0.5);
  auto refusal = std::async(std::launch::async, [&] { return slow.Reply(late).value(); });
  EXPECT_EQ(refusal.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  const proto::RoundReport report = simulation.server->RunRound().value();
  EXPECT_EQ(refusal.get(), "");
  EXPECT_EQ(report.clients(0).staleness(), 3);
  EXPECT_TRUE(Equal(simulation.Moved("w"), at::full({2}, 3 + 8 / 2)));
  EXPECT_TRUE(Equal(simulation.server->Weights()->at("var"), at::full({2}, 0.5)));
}

TEST(BufferedTest, TheSeatOfAClientThatIsAwayOrHasDiedGoesToAnother) {
  ManualEnv env;
  const Simulation simulation(
      kVector, "clients: 6 per_round: 2 concurrency: 2 stall_millis: 300 deadline_millis: 20000",
      FileSystem::Posix(), &env);
  bool has_died = false;
  const auto play = [&] {
    if (!has_died) has_died = simulation.Client(2).Next(/*wait=*/false)->has_value();
    for (const int64_t id : {0, 1}) {
      GRADWIRE_RETURN_IF_ERROR(simulation.Client(id).RunOnce([](ClientTask& task) {
        task.weights["w"].add_(1);
        task.samples = 1;
        return absl::OkStatus();
      }));
    }
    return absl::OkStatus();
  };
  for (int round = 0; round < 12; ++round)
    EXPECT_EQ(simulation.server->RunRound(play)->accepted(), 2);
  EXPECT_TRUE(has_died);
  EXPECT_TRUE(Equal(simulation.Moved("w"), at::full({8}, 12)));
}

TEST(BufferedTest, WorkUnderWayOutlastsAnEvaluationThatTakesItsWholeDeadline) {
  ManualEnv env;
  const Simulation simulation(kVector,
                              "clients: 2 per_round: 1 concurrency: 2 deadline_millis: 2000",
                              FileSystem::Posix(), &env);
  FederatedClient slow = simulation.Client(0);
  FederatedClient fast = simulation.Client(1);
  ClientTask late;
  simulation.Play([&] {
    late = Fetch(slow, 1);
    EXPECT_OK(fast.Reply(Fetch(fast, 1)));
  });
  EXPECT_EQ(simulation.server->RunEvaluation(2)->accepted(), 0);
  int ticks = 0;
  const auto reply = [&] { return ++ticks == 2 ? slow.Reply(late).status() : absl::OkStatus(); };
  EXPECT_EQ(simulation.server->RunRound(reply)->accepted(), 1);
}

TEST(BufferedTest, ARoundEndsThoughEveryClientDeclines) {
  const Simulation simulation(kVector, "clients: 1000000000 per_round: 2 concurrency: 3");
  EXPECT_FALSE(
      simulation.Round([](int64_t /*id*/, ClientTask& task) { task.samples = 0; }).applied());
  EXPECT_THAT(testing::NewFederation(kVector, "clients: 9 per_round: 3 concurrency: 2"),
              IsInvalid("concurrency must be from"));
}

}  // namespace
}  // namespace gradwire
