// Faults hide where two features meet. This draws models, options and events together, and holds
// every step of every worker to an oracle. GRADWIRE_SCENARIOS and GRADWIRE_FIRST_SEED choose
// others.

#include <ATen/core/Formatting.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/ones.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "cc/client/in_process.h"
#include "cc/engine/fast_operators.h"
#include "cc/engine/pass_clock.h"
#include "cc/engine/tensor_cache.h"
#include "cc/testing/card.h"
#include "cc/testing/fake_devices.h"
#include "cc/testing/fake_driver.h"
#include "cc/testing/faults.h"
#include "cc/testing/job.h"
#include "cc/testing/oracle.h"
#include "cc/testing/scenario.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::ExpectedAttempt;
using testing::ExpectedLaunch;
using testing::Launch;
using testing::Scenario;
using Outcome = ExpectedAttempt::Outcome;

constexpr absl::Duration kPatience = absl::Seconds(30);

struct Death {};

Recipe RecipeOf(const Scenario& s) {
  Recipe recipe(s.optimizer);
  Group& first = recipe.AddNames("first*");
  first.optimizer = s.first_optimizer;
  if (s.first_has_codec) first.codec = "randomk:1";
  Group& last = recipe.AddNames("last");
  last.weight_decay = s.last_decay;
  last.rate_scale = s.last_rate_scale;
  return recipe;
}

double LossScaleOf(ParameterServer& server) {
  return server.ScaleLoss(at::ones({})).item<double>();
}

class LaunchUnderTest {
 public:
  LaunchUnderTest(const Scenario& scenario, const Launch& launch, const ExpectedLaunch& expected,
                  std::string folder)
      : s_(scenario),
        launch_(launch),
        expected_(expected),
        folder_(std::move(folder)),
        clusters_(launch.workers == 1 ? std::vector<Cluster>(1)
                                      : InProcessCluster(launch.workers, launch.servers)) {}

  void Run() {
    testing::InThreads(launch_.workers, [&](int rank) {
      SCOPED_TRACE(::testing::Message() << s_.Describe() << "; worker " << rank
                                        << " of the launch that ends at " << launch_.end);
      Live(rank, /*is_back=*/false);
      if (rank != launch_.victim || !Reaches(launch_.returns_at)) return;
      if (wanted_back_.WaitForNotificationWithTimeout(kPatience)) Live(rank, /*is_back=*/true);
    });
  }

 private:
  bool Reaches(int attempt) const {
    return attempt >= 0 &&
           attempt < expected_.first_attempt + static_cast<int>(expected_.attempts.size());
  }

  RunOptions OptionsOf(int rank, bool is_back) {
    RunOptions options = testing::Compressing(s_.traffic.spec);
    // It depends on a random sample, and has its combinations in slow_links_test.cc.
    if (options.compression) options.compression->pace = false;
    if (s_.interval >= 0) options = testing::Saving(options, folder_, s_.interval);
    options.clip_global_norm = s_.clip;
    options.skip_non_finite = s_.skips;
    if (s_.scales_loss) options.loss_scaling = {1024, /*growth_interval=*/2};
    options.lazy_zeros = s_.lazy_zeros;
    options.release_gradients = s_.release_gradients;
    Cluster& cluster = options.cluster = clusters_[rank];
    if (s_.is_timed) cluster.on_wait = PassClock::NoteWait;
    cluster.min_workers = 1;
    cluster.start_timeout = cluster.idle_timeout = kPatience;
    if (s_.local_steps > 0) cluster.local_steps = {s_.local_steps, /*outer_rate=*/1, 0};
    if (is_back) {
      testing::Interceptor announcing;
      announcing.ask = [this](testing::Line& link, const proto::CoordinatorRequest& request) {
        if (request.has_join() && !knocked_.HasBeenNotified()) {
          proto::CoordinatorRequest knock = request;
          knock.set_wait_millis(0);
          link.Ask(knock).IgnoreError();
          knocked_.Notify();
        }
        return link.Ask(request);
      };
      testing::Intercept(cluster, announcing);
    } else if (s_.loses_messages && launch_.workers > 1 && rank != launch_.victim &&
               !launch_.crashes) {
      // Not for one that dies, whose loss would then take half a timeout to notice.
      testing::MakeLossy(cluster, s_.seed + rank);
    }
    if (launch_.kills) {
      testing::Interceptor dead;
      dead.ask =
          [](testing::Line& link,
             const proto::CoordinatorRequest& request) -> absl::StatusOr<proto::CoordinatorReply> {
        if (!request.gather().attends()) return link.Ask(request);
        // The job is told, since silence would take half a timeout to notice.
        proto::CoordinatorRequest end = request;
        end.mutable_fail()->set_reason("it was killed");
        end.set_wait_millis(0);
        link.Ask(end).IgnoreError();
        return absl::InternalError("it was killed");
      };
      testing::Intercept(cluster, dead);
    }
    return options;
  }

  void Live(int rank, bool is_back) {
    try {
      Train(rank, is_back);
    } catch (const Death&) {
      return;  // Its server has seen the exception go by.
    }
  }

  void Train(int rank, bool is_back) {
    TensorMap model = s_.NewModel(rank, s_.on_devices ? testing::Card(rank) : at::kCPU);
    bool owes_refusal = false;
    const auto server = ParameterServer::Create(RecipeOf(s_), OptionsOf(rank, is_back)).value();
    for (const auto& [name, tensor] : model) {
      ASSERT_OK(testing::IsBuffer(name) ? server->RegisterBuffer(name, {tensor})
                                        : server->Register(name, {tensor}));
    }
    ASSERT_OK(server->Resume());
    if (!is_back) {
      const std::string state = server->progress().user_state;
      ASSERT_EQ(state.empty() ? 0 : std::stoi(state), expected_.first_attempt);
      ASSERT_EQ(server->progress().steps, expected_.first_steps);
      ASSERT_TRUE(Matches(model, expected_.start.at(rank), /*settled=*/!expected_.exact));
    }
    for (int attempt = is_back ? launch_.returns_at : expected_.first_attempt;
         attempt < launch_.end; ++attempt) {
      SCOPED_TRACE(::testing::Message() << "attempt " << attempt);
      if (rank == launch_.victim && attempt == launch_.dies_at) throw Death();
      if (attempt == launch_.returns_at && !is_back) {
        if (rank == (launch_.victim == 0 ? 1 : 0)) wanted_back_.Notify();
        ASSERT_TRUE(knocked_.WaitForNotificationWithTimeout(kPatience));
      }
      Attempt(*server, model, attempt, rank, owes_refusal);
    }
    if (launch_.crashes) throw Death();
    if (&launch_ == &s_.launches.back()) s_.Conclude(model);
    ASSERT_OK(server->Finish());
    if (s_.optimizer.ema_decay) {
      ASSERT_OK(server->WithEma([&] { ExpectAverages(model); }));
    }
    ASSERT_TRUE(Matches(model, expected_.end.at(rank), /*settled=*/true));
  }

  void ExpectAverages(const TensorMap& model) const {
    // The shards average what has reached them, from the weights that they had.
    if (s_.traffic.holds_back ||
        (s_.local_steps > 0 &&
         (s_.write != Scenario::Write::kNone || s_.launches.size() > 1 || s_.unfreezes_at >= 0)))
      return;
    for (const auto& [name, average] : expected_.averages)
      EXPECT_TRUE(testing::Near(model.at(name), average, s_.traffic.tolerance)) << name;
  }

  void Attempt(ParameterServer& server, TensorMap& model, int attempt, int rank,
               bool& owes_refusal) {
    const ExpectedAttempt& expected = expected_.attempts.at(attempt - expected_.first_attempt);
    s_.Prepare(model, attempt, rank);
    s_.Backward(model, attempt, rank, LossScaleOf(server));
    server.SetUserState(std::to_string(attempt + 1));
    absl::Status status = server.Step(testing::kScenarioRate);
    if (expected.outcome == Outcome::kWriteRefused) {
      // A worker in the midst of its local steps hears of it at the next exchange.
      for (int more = 1; status.ok() && more < s_.local_steps; ++more) {
        s_.Backward(model, attempt + more, rank, LossScaleOf(server));
        status = server.Step(testing::kScenarioRate);
      }
      ASSERT_THAT(status, testing::FailsWith(absl::StatusCode::kFailedPrecondition, "\"last\""));
      throw Death();
    }
    const bool is_refused = expected.outcome == Outcome::kNotFinite && !s_.skips &&
                            (!s_.scales_loss || s_.nan_in_buffer);
    // A device that trains alone may leave its refusal to the next step.
    const bool is_late = is_refused && status.ok() && s_.on_devices && launch_.workers == 1;
    if (std::exchange(owes_refusal, is_late) || (is_refused && !is_late)) {
      ASSERT_THAT(status, testing::IsInvalid(s_.nan_in_buffer ? "\"buffer.assigned\": the forward"
                                                              : "its gradient holds a NaN"));
    } else {
      ASSERT_OK(status);
    }
    ASSERT_EQ(server.progress().steps, expected.steps);
    ASSERT_TRUE(Matches(model, expected.models.at(rank), /*settled=*/false));
    if (expected.outcome == Outcome::kApplied) {
      const double norm = expected.norms.at(rank);
      ASSERT_NEAR(server.progress().gradient_norm.value_or(-1), norm,
                  10 * s_.traffic.tolerance * (1 + norm));
    }
  }

  ::testing::AssertionResult Matches(const TensorMap& model, const TensorMap& expected,
                                     bool settled) const {
    for (const auto& [name, tensor] : model) {
      const at::Tensor& wanted = expected.at(name);
      const bool is_weight = !testing::IsBuffer(name) || name == "buffer.view";
      if (tensor.requires_grad() != wanted.requires_grad())
        return ::testing::AssertionFailure() << name << " is frozen in one and not in the other";
      if (is_weight && s_.traffic.holds_back && !settled) continue;
      if (!tensor.is_floating_point()) {
        if (tensor.cpu().equal(wanted)) continue;
        return ::testing::AssertionFailure()
               << name << c10::str(" is ", tensor.cpu(), ", not ", wanted);
      }
      if (::testing::AssertionResult near =
              testing::Near(tensor, wanted, is_weight ? s_.traffic.tolerance : 1e-5);
          !near)
        return near << " in " << name;
    }
    return ::testing::AssertionSuccess();
  }

  const Scenario& s_;
  const Launch& launch_;
  const ExpectedLaunch& expected_;
  const std::string folder_;
  const std::vector<Cluster> clusters_;
  absl::Notification wanted_back_;
  absl::Notification knocked_;
};

uint64_t Setting(const char* name, uint64_t usual) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no thread runs yet.
  return value == nullptr ? usual : std::stoull(value);
}

TEST(CombinationsTest, EveryRunAgreesWithTheOracleOrIsRefusedByName) {
  // Autograd counts the devices at its first backward pass.
  testing::Card(0);
  const uint64_t first = Setting("GRADWIRE_FIRST_SEED", 0);
  const uint64_t end = first + Setting("GRADWIRE_SCENARIOS", 300);
  const ::testing::TestResult& result =
      *::testing::UnitTest::GetInstance()->current_test_info()->result();
  for (uint64_t seed = first; seed < end && result.total_part_count() < 20; ++seed) {
    const Scenario scenario = Scenario::Draw(seed);
    const std::vector<ExpectedLaunch> expected = testing::Predict(scenario);
    const std::string folder = testing::NewFolder();
    testing::UseOwnKernel(scenario.own_kernel);
    const TensorCache cache(scenario.tunes_engine ? TensorCache::kDefaultLimit : 0);
    FastOperators::Options fast;
    if (scenario.mixes_precision) fast.precision = FastOperators::Precision::kCastAnywhere;
    const auto operators = scenario.tunes_engine ? std::make_unique<FastOperators>(fast) : nullptr;
    const auto clock = scenario.is_timed ? std::make_unique<PassClock>() : nullptr;
    const int failures = result.total_part_count();
    for (size_t i = 0; i < expected.size() && result.total_part_count() == failures; ++i)
      LaunchUnderTest(scenario, scenario.launches[i], expected[i], folder).Run();
    EXPECT_EQ(testing::TakeDeviceCounts().races, 0) << scenario.Describe();
    std::filesystem::remove_all(folder);
  }
}

}  // namespace
}  // namespace gradwire
