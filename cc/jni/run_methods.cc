#include <array>
#include <functional>

#include "absl/base/casts.h"
#include "cc/base/status_macros.h"
#include "cc/codec/compression.h"
#include "cc/codec/rule_names.h"
#include "cc/engine/pass_clock.h"
#include "cc/jni/binding.h"
#include "cc/jni/methods.h"
#include "cc/jni/word_reader.h"
#include "cc/local/local.h"
#include "cc/local/model_tensor.h"
#include "cc/local/push.h"
#include "cc/rpc/cluster_spec.h"
#include "cc/rpc/environment.h"
#include "cc/worker/gathering.h"
#include "cc/worker/job_spec.h"
#include "cc/worker/run.h"
#include "cc/worker/run_options.h"
#include "cc/worker/shared_run.h"
#include "proto/run.pb.h"

namespace gradwire::jni {
namespace {

// The bits of a step's outcome; see dev.gradwire.internal.jni.NativeRun.
constexpr jint kApplied = 1;
constexpr jint kWantsRecord = 2;
constexpr jint kDeferred = 4;

// What a Java handle points to. Java makes one call at a time on it.
struct JavaRun {
  std::unique_ptr<SharedRun> run;
  WordReader reader;
  std::vector<ParameterStep> step;
};

// Interrupting a Java thread ends its wait for a cluster.
absl::StatusOr<RunOptions> ToRunOptions(const proto::RunSpec& spec) {
  RunOptions options{std::nullopt, spec.check_finite(), spec.skip_non_finite()};
  if (spec.has_clip_global_norm()) options.clip_global_norm = spec.clip_global_norm();
  if (spec.has_checkpoint_folder()) {
    options.checkpoint = {spec.checkpoint_folder(), spec.checkpoint_every_steps(),
                          spec.keep_checkpoints(), spec.allow_optimizer_change(),
                          absl::Milliseconds(spec.timeout_millis())};
  }
  if (spec.has_compression()) {
    GRADWIRE_ASSIGN_OR_RETURN(options.compression, Compression::Parse(spec.compression()));
  }
  options.release_gradients = spec.release_gradients();
  options.lazy_zeros = spec.lazy_zeros();
  if (spec.scales_loss()) options.loss_scaling.emplace();
  options.seed = spec.seed();
  if (spec.has_cluster()) options.cluster = ToCluster(spec.cluster());
  options.cluster.interrupted = IsInterrupted;
  options.cluster.on_wait = PassClock::NoteWait;
  return options;
}

// Calls `function(run)` in the run's turn, with the reader at the start of `words`.
template <class Function>
auto WithWords(JavaRun& self, jlongArray words, jint length, Function function) {
  const absl::Cleanup finish = [&] { self.reader.Finish(); };
  self.reader.Start(words, length);
  return self.run->Call(function);
}

absl::Status Dispatch(const proto::RunEvent& event, ModelSpan model, Run& run) {
  using Event = proto::RunEvent;
  switch (event.kind()) {
    case Event::BEGIN:
      return run.Begin(model, event.too_late());
    case Event::CLAIM:
      return run.Claim(model.at(0));
    case Event::RECORD:
      return run.Record(model, event.state(), event.changed());
    case Event::RECOVER:
      return run.Recover(model);
    case Event::SAVE:
      return run.Save(model, event.state());
    case Event::EXIT:
      return run.Flush(model, event.state(), /*exiting=*/true);
    case Event::LEND_RESULT:
      return run.LendResult(model);
    case Event::LEND_EMA:
      return run.LendEma(model);
    case Event::KEEP_IF_BEST:
      return run.KeepIfBest(model, event.state(), event.lower_is_better());
    case Event::FINISH:
      return run.Finish(model, event.state());
    case Event::END:
      return run.End(model, event.state(), event.signs());
    case Event::LEAVE:
      return run.Leave(model, event.keep_moments());
    case Event::TAKE_REFUSAL:
      return run.TakeRefusal();
    case Event::REWIND_RANDOM:
      run.RewindRandom();
      break;
    case Event::ATTACH:
      run.Attach(event.name(), event.bytes());
      break;
    case Event::SET_DATA:
      run.SetData(event.fingerprint(), event.epoch(), event.state().SerializeAsString());
      break;
    case Event::TAKE_BACK:
      run.TakeBack(model);
      break;
    case Event::ABANDON:
      run.Abandon("it could not finish; see its log");
      break;
    default:
      return Invalid("Gradwire's jar does not match its native library");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<JavaRun>> CreateRun(std::shared_ptr<Local>& worker,
                                                   const proto::RunSpec& spec) {
  GRADWIRE_ASSIGN_OR_RETURN(const RunOptions options, ToRunOptions(spec));
  auto self = std::make_unique<JavaRun>();
  GRADWIRE_ASSIGN_OR_RETURN(self->run, SharedRun::Create(worker, options));
  return self;
}

jint Report(const Run& run, const StepResult& result, jdoubleArray measured) {
  const std::array<jdouble, 4> values = {result.not_finite ? -1 : result.gradient_norm.value_or(-1),
                                         result.clip_factor / run.divisor(),
                                         static_cast<jdouble>(run.position().steps()),
                                         static_cast<jdouble>(run.position().skipped_steps())};
  Jni()->SetDoubleArrayRegion(measured, 0, values.size(), values.data());
  return (result.not_finite || result.interrupted ? 0 : kApplied) |
         (run.WantsRecord() ? kWantsRecord : 0) | (result.deferred ? kDeferred : 0);
}

jint CatchUp(JavaRun& self, jdoubleArray measured) {
  return self.run->Call([&](Run& run) {
    const std::optional<StepResult> result = run.CatchUp();
    return result ? Report(run, *result, measured) : 0;
  });
}

absl::StatusOr<jint> Step(JavaRun& self, jlong count, jobjectArray names, jlongArray words,
                          jint length, jint mode, double batches, bool is_last,
                          jdoubleArray measured) {
  return WithWords(self, words, length, [&](Run& run) -> absl::StatusOr<jint> {
    WordReader& reader = self.reader;
    const std::vector<ModelTensor> model =
        names == nullptr ? std::vector<ModelTensor>() : reader.Model(ToStrings(names));
    const ModelSpan buffers = reader.Buffers();
    self.step.clear();
    while (!reader.AtEnd()) {
      self.step.push_back({static_cast<ParameterId>(reader.Word()),
                           absl::bit_cast<double>(reader.Word()), reader.Tensors(),
                           reader.Tensors()});
    }
    GRADWIRE_ASSIGN_OR_RETURN(const StepResult result,
                              run.Step(self.step, count, buffers, model,
                                       {static_cast<Run::Mode>(mode), batches, is_last}));
    return Report(run, result, measured);
  });
}

absl::Status Mark(JavaRun& self, jlongArray words, jint length, bool are_all) {
  return WithWords(self, words, length, [&](Run& run) {
    if (are_all) return run.Mark(self.reader.Buffers());
    run.Amend(self.reader.Buffers());
    return absl::OkStatus();
  });
}

absl::Status Tell(JavaRun& self, const proto::RunEvent& event,
                  const std::vector<std::string>& names, jlongArray words, jint length) {
  return WithWords(self, words, length,
                   [&](Run& run) { return Dispatch(event, self.reader.Model(names), run); });
}

proto::RunReport TakeReport(JavaRun& self) { return self.run->Call(std::mem_fn(&Run::TakeReport)); }

double TakeLossScale(JavaRun& self) { return self.run->Call(std::mem_fn(&Run::TakeLossScale)); }

bool IsAtRest(JavaRun& self) { return self.run->Call(std::mem_fn(&Run::IsAtRest)); }

absl::Status Stop(JavaRun& self) { return self.run->out_of_turn().Stop(); }

absl::StatusOr<proto::Gathered> Gather(jlong run, const proto::RunSpec& spec,
                                       const std::string& purpose, const std::string& payload) {
  GRADWIRE_ASSIGN_OR_RETURN(const RunOptions options, ToRunOptions(spec));
  const auto in_run = [&](Run& own) { return own.Gather(purpose, payload); };
  GRADWIRE_ASSIGN_OR_RETURN(const Payloads payloads,
                            run == 0 ? GatherOnce(options.cluster, purpose, payload)
                                     : FromHandle<JavaRun>(run).run->Call(in_run));
  proto::Gathered gathered;
  gathered.mutable_by_rank()->insert(payloads.begin(), payloads.end());
  return gathered;
}

absl::Status CheckSpec(const proto::RunSpec& spec) {
  GRADWIRE_ASSIGN_OR_RETURN(const RunOptions options, ToRunOptions(spec));
  return CheckJobOptions({}, options);
}

absl::Status CheckRuleNamesOf(const std::string& spec, const std::vector<std::string>& names) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto compression, Compression::Parse(spec));
  return CheckRuleNames(compression, names);
}

absl::StatusOr<proto::ClusterSpec> ReadEnvironment() { return ClusterSpecFromEnvironment(); }

}  // namespace

std::vector<JNINativeMethod> RunMethods() {
  return {
      Method<CreateRun>("createRun"),
      Method<Destroy<JavaRun>>("destroyRun"),
      Method<Step>("step"),
      Method<CatchUp>("catchUp"),
      Method<TakeLossScale>("takeLossScale"),
      Method<Mark>("mark"),
      Method<Tell>("tell"),
      Method<IsAtRest>("isAtRest"),
      Method<TakeReport>("takeReport"),
      Method<Stop>("stop"),
      Method<Gather>("gather"),
      Method<CheckSpec>("checkRunSpec"),
      Method<CheckRuleNamesOf>("checkRuleNames"),
      Method<ReadEnvironment>("clusterFromEnvironment"),
  };
}

}  // namespace gradwire::jni
