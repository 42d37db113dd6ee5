#include "cc/jni/run_methods.h"

#include <array>
#include <memory>
#include <utility>

#include "absl/base/casts.h"
#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/base/status_macros.h"
#include "cc/codec/compression.h"
#include "cc/codec/rule_names.h"
#include "cc/jni/jni_support.h"
#include "cc/jni/run_spec.h"
#include "cc/jni/word_reader.h"
#include "cc/local/local.h"
#include "cc/local/model_tensor.h"
#include "cc/local/push.h"
#include "cc/rpc/environment.h"
#include "cc/worker/job_spec.h"
#include "cc/worker/run.h"
#include "cc/worker/run_options.h"
#include "proto/checkpoint.pb.h"
#include "proto/run.pb.h"

namespace gradwire::jni {
namespace {

// The bits of a step's outcome; see dev.gradwire.internal.jni.NativeRun.
constexpr jint kSkipped = 1;
constexpr jint kInterrupted = 2;
constexpr jint kSaveNow = 4;

// What a Java handle points to. Java makes one call at a time on it.
struct JavaRun {
  std::unique_ptr<Run> run;
  WordReader reader;
  std::vector<ParameterStep> step;
};

// Calls `function(run, reader)`, with the reader at the start of `words`.
template <class Function>
auto WithWords(JNIEnv* env, jlong run, jlongArray words, jint length, Function function) {
  auto& self = FromHandle<JavaRun>(run);
  const absl::Cleanup finish = [&] { self.reader.Finish(); };
  self.reader.Start(env, words, length);
  return function(*self.run, self.reader);
}

// Calls `function(run, model)` for dev.gradwire.internal.jni.ModelWords.
template <class Function>
void WithModel(JNIEnv* env, jlong handle, jobjectArray names, jlongArray words, jint length,
               Function function) {
  CallOrThrow(env, [&] {
    return WithWords(env, handle, words, length, [&](Run& run, WordReader& reader) -> absl::Status {
      return function(run, reader.Model(ToStrings(env, names)));
    });
  });
}

// The same for a method of Run that answers yes or no.
jboolean AskWithModel(JNIEnv* env, jlong handle, jobjectArray names, jlongArray words, jint length,
                      absl::StatusOr<bool> (Run::*method)(ModelSpan)) {
  bool answer = false;
  WithModel(env, handle, names, words, length, [&](Run& run, ModelSpan model) -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(answer, (run.*method)(model));
    return absl::OkStatus();
  });
  return answer ? JNI_TRUE : JNI_FALSE;
}

jlong CreateRun(JNIEnv* env, jclass /*type*/, jlong worker, jbyteArray spec) {
  return ValueOrThrow<jlong>(env, [&]() -> absl::StatusOr<jlong> {
    GRADWIRE_ASSIGN_OR_RETURN(RunOptions options, ToRunOptions(env, spec));
    auto result = std::make_unique<JavaRun>();
    GRADWIRE_ASSIGN_OR_RETURN(
        result->run, Run::Create(FromHandle<std::shared_ptr<Local>>(worker), std::move(options)));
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
          if (result.gradient_norm || run.exchanges()) {
            const std::array<jdouble, 2> values = {
                result.not_finite ? -1 : result.gradient_norm.value_or(-1), result.clip_factor};
            env->SetDoubleArrayRegion(measured, 0, values.size(), values.data());
          }
          return (result.not_finite ? kSkipped : 0) | (result.interrupted ? kInterrupted : 0) |
                 (result.save_now ? kSaveNow : 0);
        });
  });
}

void Mark(JNIEnv* env, jclass /*type*/, jlong handle, jlongArray words, jint length) {
  CallOrThrow(env, [&] {
    return WithWords(env, handle, words, length, [](Run& run, WordReader& reader) {
      const bool are_all = reader.Word() != 0;
      return are_all ? run.Mark(reader.Buffers()) : run.Amend(reader.Buffers());
    });
  });
}

void Resume(JNIEnv* env, jclass /*type*/, jlong handle, jobjectArray names, jlongArray words,
            jint length, jboolean too_late) {
  WithModel(env, handle, names, words, length,
            [&](Run& run, ModelSpan model) { return run.Resume(model, too_late == JNI_TRUE); });
}

jbyteArray TakeReport(JNIEnv* env, jclass /*type*/, jlong run) {
  return ValueOrThrow<jbyteArray>(env, [&] {
    return ToBytes(env, FromHandle<JavaRun>(run).run->TakeReport().SerializeAsString());
  });
}

void RewindRandom(JNIEnv* env, jclass /*type*/, jlong run) {
  CallOrThrow(env, [&] { return FromHandle<JavaRun>(run).run->RewindRandom(); });
}

void StartSaving(JNIEnv* env, jclass /*type*/, jlong handle, jobjectArray names, jlongArray words,
                 jint length, jbyteArray state) {
  WithModel(env, handle, names, words, length, [&](Run& run, ModelSpan model) -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(auto message, ToMessage<proto::RunState>(env, state));
    return run.Save(model, std::move(message));
  });
}

void Finish(JNIEnv* env, jclass /*type*/, jlong handle, jobjectArray names, jlongArray words,
            jint length, jbyteArray state, jboolean unsaved) {
  WithModel(env, handle, names, words, length, [&](Run& run, ModelSpan model) -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(const auto message, ToMessage<proto::RunState>(env, state));
    return run.Finish(model, message, unsaved == JNI_TRUE);
  });
}

void Leave(JNIEnv* env, jclass /*type*/, jlong handle, jobjectArray names, jlongArray words,
           jint length, jboolean keep_moments) {
  WithModel(env, handle, names, words, length,
            [&](Run& run, ModelSpan model) { return run.Leave(model, keep_moments == JNI_TRUE); });
}

void Claim(JNIEnv* env, jclass /*type*/, jlong handle, jobjectArray names, jlongArray words,
           jint length) {
  WithModel(env, handle, names, words, length,
            [](Run& run, ModelSpan model) { return run.Claim(model.at(0)); });
}

void Attach(JNIEnv* env, jclass /*type*/, jlong run, jbyteArray name, jbyteArray bytes) {
  CallOrThrow(env, [&] {
    FromHandle<JavaRun>(run).run->Attach(ToString(env, name), ToString(env, bytes));
    return absl::OkStatus();
  });
}

void Rest(JNIEnv* env, jclass /*type*/, jlong run, jbyteArray state, jboolean unsaved) {
  CallOrThrow(env, [&]() -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(auto message, ToMessage<proto::RunState>(env, state));
    FromHandle<JavaRun>(run).run->Rest(std::move(message), unsaved == JNI_TRUE);
    return absl::OkStatus();
  });
}

jboolean LendResult(JNIEnv* env, jclass /*type*/, jlong handle, jobjectArray names,
                    jlongArray words, jint length) {
  return AskWithModel(env, handle, names, words, length, &Run::LendResult);
}

void TakeBack(JNIEnv* env, jclass /*type*/, jlong handle, jobjectArray names, jlongArray words,
              jint length) {
  WithModel(env, handle, names, words, length,
            [](Run& run, ModelSpan model) { return run.TakeBack(model); });
}

void Abandon(JNIEnv* env, jclass /*type*/, jlong run, jbyteArray reason) {
  CallOrThrow(env, [&] {
    FromHandle<JavaRun>(run).run->Abandon(ToString(env, reason));
    return absl::OkStatus();
  });
}

jboolean AllCloseAlike(JNIEnv* /*env*/, jclass /*type*/, jlong run) {
  return FromHandle<JavaRun>(run).run->AllCloseAlike() ? JNI_TRUE : JNI_FALSE;
}

void Stop(JNIEnv* env, jclass /*type*/, jlong run) {
  CallOrThrow(env, [&] { return FromHandle<JavaRun>(run).run->Stop(); });
}

jboolean Recover(JNIEnv* env, jclass /*type*/, jlong handle, jobjectArray names, jlongArray words,
                 jint length) {
  return AskWithModel(env, handle, names, words, length, &Run::Recover);
}

void SetData(JNIEnv* env, jclass /*type*/, jlong run, jint fingerprint, jlong epoch,
             jbyteArray position) {
  CallOrThrow(env, [&] {
    FromHandle<JavaRun>(run).run->SetData(fingerprint, epoch, ToString(env, position));
    return absl::OkStatus();
  });
}

jbyteArray Gather(JNIEnv* env, jclass /*type*/, jlong run, jbyteArray spec, jbyteArray purpose,
                  jbyteArray payload) {
  return ValueOrThrow<jbyteArray>(env, [&]() -> absl::StatusOr<jbyteArray> {
    GRADWIRE_ASSIGN_OR_RETURN(const RunOptions options, ToRunOptions(env, spec));
    GRADWIRE_ASSIGN_OR_RETURN(
        const auto payloads,
        run == 0
            ? GatherOnce(options.cluster, ToString(env, purpose), ToString(env, payload))
            : FromHandle<JavaRun>(run).run->Gather(ToString(env, purpose), ToString(env, payload)));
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

jboolean FinishSaving(JNIEnv* env, jclass /*type*/, jlong handle, jboolean wait) {
  return ValueOrThrow<jboolean>(env, [&]() -> absl::StatusOr<jboolean> {
    Run& run = *FromHandle<JavaRun>(handle).run;
    if (wait == JNI_FALSE && !run.Idle()) return JNI_FALSE;
    GRADWIRE_RETURN_IF_ERROR(run.Wait());
    return JNI_TRUE;
  });
}

}  // namespace

std::vector<JNINativeMethod> RunMethods() {
  return {
      Method("createRun", "(J[B)J", CreateRun),
      Method("destroyRun", "(J)V", DestroyRun),
      Method("step", "(JJ[[B[JIZ[D)I", Step),
      Method("mark", "(J[JI)V", Mark),
      Method("resume", "(J[[B[JIZ)V", Resume),
      Method("takeReport", "(J)[B", TakeReport),
      Method("finish", "(J[[B[JI[BZ)V", Finish),
      Method("leave", "(J[[B[JIZ)V", Leave),
      Method("claim", "(J[[B[JI)V", Claim),
      Method("attach", "(J[B[B)V", Attach),
      Method("rest", "(J[BZ)V", Rest),
      Method("lendResult", "(J[[B[JI)Z", LendResult),
      Method("takeBack", "(J[[B[JI)V", TakeBack),
      Method("abandon", "(J[B)V", Abandon),
      Method("allCloseAlike", "(J)Z", AllCloseAlike),
      Method("stop", "(J)V", Stop),
      Method("recover", "(J[[B[JI)Z", Recover),
      Method("setData", "(JIJ[B)V", SetData),
      Method("gather", "(J[B[B[B)[B", Gather),
      Method("checkRunSpec", "([B)V", CheckSpec),
      Method("checkRuleNames", "([B[[B)V", CheckRuleNamesOf),
      Method("clusterFromEnvironment", "()[B", ReadEnvironment),
      Method("rewindRandom", "(J)V", RewindRandom),
      Method("startSaving", "(J[[B[JI[B)V", StartSaving),
      Method("finishSaving", "(JZ)Z", FinishSaving),
  };
}

}  // namespace gradwire::jni
