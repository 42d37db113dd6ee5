#include <array>
#include <functional>
#include <memory>

#include "absl/base/casts.h"
#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/compression.h"
#include "cc/codec/rule_names.h"
#include "cc/jni/jni_support.h"
#include "cc/jni/methods.h"
#include "cc/jni/run_spec.h"
#include "cc/jni/word_reader.h"
#include "cc/local/local.h"
#include "cc/local/model_tensor.h"
#include "cc/local/push.h"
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

// What a Java handle points to. Java makes one call at a time on it.
struct JavaRun {
  std::unique_ptr<SharedRun> run;
  WordReader reader;
  std::vector<ParameterStep> step;
};

// Calls `function(run, reader)` in the run's turn, with the reader at the start of `words`.
template <class Function>
auto WithWords(JNIEnv* env, jlong handle, jlongArray words, jint length, Function function) {
  auto& self = FromHandle<JavaRun>(handle);
  const absl::Cleanup finish = [&] { self.reader.Finish(); };
  self.reader.Start(env, words, length);
  return self.run->Call([&](Run& run) { return function(run, self.reader); });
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
    case Event::FINISH:
      return run.Finish(model, event.state());
    case Event::END:
      return run.End(model, event.state(), event.signs());
    case Event::LEAVE:
      return run.Leave(model, event.keep_moments());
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

jlong CreateRun(JNIEnv* env, jclass /*type*/, jlong worker, jbyteArray spec) {
  return ValueOrThrow<jlong>(env, [&]() -> absl::StatusOr<jlong> {
    GRADWIRE_ASSIGN_OR_RETURN(const RunOptions options, ToRunOptions(env, spec));
    auto result = std::make_unique<JavaRun>();
    GRADWIRE_ASSIGN_OR_RETURN(
        result->run, SharedRun::Create(FromHandle<std::shared_ptr<Local>>(worker), options));
    return ToHandle(result.release());
  });
}

void DestroyRun(JNIEnv* /*env*/, jclass /*type*/, jlong run) { delete &FromHandle<JavaRun>(run); }

jint Step(JNIEnv* env, jclass /*type*/, jlong handle, jlong count, jobjectArray names,
          jlongArray words, jint length, jboolean measure_only, jdoubleArray measured) {
  return ValueOrThrow<jint>(env, [&] {
    return WithWords(
        env, handle, words, length, [&](Run& run, WordReader& reader) -> absl::StatusOr<jint> {
          const std::vector<ModelTensor> model =
              names == nullptr ? std::vector<ModelTensor>() : reader.Model(ToStrings(env, names));
          const ModelSpan buffers = reader.Buffers();
          std::vector<ParameterStep>& step = FromHandle<JavaRun>(handle).step;
          step.clear();
          while (!reader.AtEnd()) {
            step.push_back({static_cast<ParameterId>(reader.Word()),
                            absl::bit_cast<double>(reader.Word()), reader.Tensors(),
                            reader.Tensors()});
          }
          GRADWIRE_ASSIGN_OR_RETURN(const StepResult result, run.Step(step, count, buffers, model,
                                                                      measure_only == JNI_TRUE));
          const std::array<jdouble, 4> values = {
              result.not_finite ? -1 : result.gradient_norm.value_or(-1), result.clip_factor,
              static_cast<jdouble>(run.position().steps()),
              static_cast<jdouble>(run.position().skipped_steps())};
          env->SetDoubleArrayRegion(measured, 0, values.size(), values.data());
          return (result.not_finite || result.interrupted ? 0 : kApplied) |
                 (run.WantsRecord() ? kWantsRecord : 0);
        });
  });
}

void Mark(JNIEnv* env, jclass /*type*/, jlong handle, jlongArray words, jint length) {
  CallOrThrow(env, [&] {
    return WithWords(env, handle, words, length, [](Run& run, WordReader& reader) {
      if (const bool are_all = reader.Word() != 0; are_all) return run.Mark(reader.Buffers());
      run.Amend(reader.Buffers());
      return absl::OkStatus();
    });
  });
}

void Tell(JNIEnv* env, jclass /*type*/, jlong handle, jbyteArray bytes, jobjectArray names,
          jlongArray words, jint length) {
  CallOrThrow(env, [&]() -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(const auto event, ToMessage<proto::RunEvent>(env, bytes));
    return WithWords(env, handle, words, length, [&](Run& run, WordReader& reader) {
      return Dispatch(event, reader.Model(ToStrings(env, names)), run);
    });
  });
}

jbyteArray TakeReport(JNIEnv* env, jclass /*type*/, jlong run) {
  return ValueOrThrow<jbyteArray>(env, [&] {
    return ToBytes(
        env, FromHandle<JavaRun>(run).run->Call(std::mem_fn(&Run::TakeReport)).SerializeAsString());
  });
}

jboolean IsAtRest(JNIEnv* /*env*/, jclass /*type*/, jlong run) {
  return FromHandle<JavaRun>(run).run->Call(std::mem_fn(&Run::IsAtRest)) ? JNI_TRUE : JNI_FALSE;
}

void Stop(JNIEnv* env, jclass /*type*/, jlong run) {
  CallOrThrow(env, [&] { return FromHandle<JavaRun>(run).run->out_of_turn().Stop(); });
}

jbyteArray Gather(JNIEnv* env, jclass /*type*/, jlong run, jbyteArray spec, jbyteArray purpose,
                  jbyteArray payload) {
  return ValueOrThrow<jbyteArray>(env, [&]() -> absl::StatusOr<jbyteArray> {
    GRADWIRE_ASSIGN_OR_RETURN(const RunOptions options, ToRunOptions(env, spec));
    GRADWIRE_ASSIGN_OR_RETURN(
        const auto payloads,
        run == 0 ? GatherOnce(options.cluster, ToString(env, purpose), ToString(env, payload))
                 : FromHandle<JavaRun>(run).run->Call([&](Run& own) {
                     return own.Gather(ToString(env, purpose), ToString(env, payload));
                   }));
    proto::Gathered gathered;
    gathered.mutable_by_rank()->insert(payloads.begin(), payloads.end());
    return ToBytes(env, gathered.SerializeAsString());
  });
}

void CheckSpec(JNIEnv* env, jclass /*type*/, jbyteArray spec) {
  CallOrThrow(env, [&]() -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(const RunOptions options, ToRunOptions(env, spec));
    return CheckJobOptions({}, options);
  });
}

void CheckRuleNamesOf(JNIEnv* env, jclass /*type*/, jbyteArray spec, jobjectArray names) {
  CallOrThrow(env, [&]() -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(const auto compression, Compression::Parse(ToString(env, spec)));
    return CheckRuleNames(compression, ToStrings(env, names));
  });
}

jbyteArray ReadEnvironment(JNIEnv* env, jclass /*type*/) {
  return ValueOrThrow<jbyteArray>(env, [&]() -> absl::StatusOr<jbyteArray> {
    GRADWIRE_ASSIGN_OR_RETURN(const proto::ClusterSpec spec, ClusterSpecFromEnvironment());
    return ToBytes(env, spec.SerializeAsString());
  });
}

}  // namespace

std::vector<JNINativeMethod> RunMethods() {
  return {
      Method("createRun", "(J[B)J", CreateRun),
      Method("destroyRun", "(J)V", DestroyRun),
      Method("step", "(JJ[[B[JIZ[D)I", Step),
      Method("mark", "(J[JI)V", Mark),
      Method("tell", "(J[B[[B[JI)V", Tell),
      Method("isAtRest", "(J)Z", IsAtRest),
      Method("takeReport", "(J)[B", TakeReport),
      Method("stop", "(J)V", Stop),
      Method("gather", "(J[B[B[B)[B", Gather),
      Method("checkRunSpec", "([B)V", CheckSpec),
      Method("checkRuleNames", "([B[[B)V", CheckRuleNamesOf),
      Method("clusterFromEnvironment", "()[B", ReadEnvironment),
  };
}

}  // namespace gradwire::jni
