#include "cc/jni/run_methods.h"

#include <array>
#include <cmath>
#include <memory>
#include <string>
#include <utility>

#include "absl/base/casts.h"
#include "absl/cleanup/cleanup.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/jni/jni_support.h"
#include "cc/jni/module_buffers.h"
#include "cc/jni/word_reader.h"
#include "cc/worker/run.h"
#include "proto/checkpoint.pb.h"

namespace gradwire::jni {
namespace {

// In place of a parameter's id; see dev.gradwire.ModelWords.
constexpr jlong kModule = -1;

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

std::vector<ModelTensor> ReadModel(const std::vector<std::string>& names, WordReader& reader) {
  std::vector<ModelTensor> model;
  for (const std::string& name : names) {
    const jlong id = reader.Word();
    if (id == kModule) {
      for (const auto& [own, buffer] : ModuleBuffers(reader.Word()))
        model.push_back({name + own, {buffer}});
      continue;
    }
    const TensorSpan replicas = reader.Tensors();
    model.push_back({name, {replicas.begin(), replicas.end()}, static_cast<ParameterId>(id)});
  }
  return model;
}

RunOptions ToOptions(const proto::RunSpec& spec) {
  RunOptions options{std::nullopt, spec.check_finite(), spec.skip_non_finite()};
  if (spec.has_clip_global_norm()) options.clip_global_norm = spec.clip_global_norm();
  if (spec.has_checkpoint_folder()) {
    options.checkpoint = {spec.checkpoint_folder(), /*every_steps=*/0, spec.keep_checkpoints(),
                          spec.allow_optimizer_change(), absl::Milliseconds(spec.timeout_millis())};
  }
  return options;
}

jlong CreateRun(JNIEnv* env, jclass /*type*/, jlong worker, jbyteArray spec) {
  return ValueOrThrow<jlong>(env, [&]() -> absl::StatusOr<jlong> {
    GRADWIRE_ASSIGN_OR_RETURN(const auto message, ToMessage<proto::RunSpec>(env, spec));
    auto result = std::make_unique<JavaRun>();
    GRADWIRE_ASSIGN_OR_RETURN(
        result->run,
        Run::Create(FromHandle<std::shared_ptr<LocalPair>>(worker), ToOptions(message)));
    return ToHandle(result.release());
  });
}

void DestroyRun(JNIEnv* /*env*/, jclass /*type*/, jlong run) { delete &FromHandle<JavaRun>(run); }

void Step(JNIEnv* env, jclass /*type*/, jlong handle, jlong count, jlongArray words, jint length,
          jboolean measure_only, jdoubleArray measured) {
  CallOrThrow(env, [&] {
    return WithWords(env, handle, words, length, [&](Run& run, WordReader& reader) {
      const TensorSpan buffers = reader.Buffers();
      std::vector<ParameterStep>& step = FromHandle<JavaRun>(handle).step;
      step.clear();
      while (!reader.AtEnd()) {
        step.push_back({static_cast<ParameterId>(reader.Word()),
                        absl::bit_cast<double>(reader.Word()), reader.Tensors(), reader.Tensors()});
      }
      GRADWIRE_ASSIGN_OR_RETURN(const StepResult result,
                                run.Step(step, count, buffers, measure_only == JNI_TRUE));
      if (result.gradient_norm) {
        const std::array<jdouble, 2> values = {result.not_finite ? NAN : *result.gradient_norm,
                                               result.clip_factor};
        env->SetDoubleArrayRegion(measured, 0, values.size(), values.data());
      }
      return absl::OkStatus();
    });
  });
}

void Mark(JNIEnv* env, jclass /*type*/, jlong handle, jlongArray words, jint length) {
  CallOrThrow(env, [&] {
    return WithWords(env, handle, words, length,
                     [](Run& run, WordReader& reader) { return run.Mark(reader.Buffers()); });
  });
}

jbyteArray Resume(JNIEnv* env, jclass /*type*/, jlong handle, jobjectArray names, jlongArray words,
                  jint length, jboolean too_late) {
  return ValueOrThrow<jbyteArray>(env, [&] {
    return WithWords(
        env, handle, words, length,
        [&](Run& run, WordReader& reader) -> absl::StatusOr<jbyteArray> {
          proto::ResumeReport report;
          const auto warn = [&](absl::string_view message) { report.add_warnings(message); };
          GRADWIRE_ASSIGN_OR_RETURN(
              const auto state,
              run.Resume(ReadModel(ToStrings(env, names), reader), too_late == JNI_TRUE, warn));
          if (state) *report.mutable_run() = *state;
          return ToBytes(env, report.SerializeAsString());
        });
  });
}

void RewindRandom(JNIEnv* env, jclass /*type*/, jlong run) {
  CallOrThrow(env, [&] { return FromHandle<JavaRun>(run).run->RewindRandom(); });
}

void StartSaving(JNIEnv* env, jclass /*type*/, jlong handle, jobjectArray names, jlongArray words,
                 jint length, jbyteArray state) {
  CallOrThrow(env, [&] {
    return WithWords(env, handle, words, length, [&](Run& run, WordReader& reader) -> absl::Status {
      GRADWIRE_ASSIGN_OR_RETURN(auto message, ToMessage<proto::RunState>(env, state));
      return run.Save(ReadModel(ToStrings(env, names), reader), std::move(message));
    });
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
      Method("step", "(JJ[JIZ[D)V", Step),
      Method("mark", "(J[JI)V", Mark),
      Method("resume", "(J[[B[JIZ)[B", Resume),
      Method("rewindRandom", "(J)V", RewindRandom),
      Method("startSaving", "(J[[B[JI[B)V", StartSaving),
      Method("finishSaving", "(JZ)Z", FinishSaving),
  };
}

}  // namespace gradwire::jni
