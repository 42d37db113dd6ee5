#include "cc/jni/jvm.h"

#include <atomic>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/base/thread_annotations.h"
#include "absl/cleanup/cleanup.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/env.h"

namespace gradwire::jni {
namespace {

// Later ones are dropped, while no thread of Java's comes for them.
constexpr size_t kMostWaitingLines = 1000;

using Lines = std::vector<std::pair<Env::Level, std::string>>;

std::atomic<JavaVM*> machine = nullptr;
std::atomic<bool> any_waiting = false;

struct Waiting {
  absl::Mutex mutex;
  Lines lines ABSL_GUARDED_BY(mutex);
};

Waiting& TheWaiting() {
  static absl::NoDestructor<Waiting> waiting;
  return *waiting;
}

}  // namespace

void UseJvm(JavaVM* vm) {
  machine = vm;
  Env::RedirectLog([](Env::Level level, absl::string_view line) {
    Waiting& waiting = TheWaiting();
    absl::ReleasableMutexLock lock(&waiting.mutex);
    if (waiting.lines.size() < kMostWaitingLines) waiting.lines.emplace_back(level, line);
    any_waiting = true;
    lock.Release();
    if (Jni() != nullptr) FlushLog();
  });
}

JNIEnv* Jni() {
  void* env = nullptr;
  return machine.load()->GetEnv(&env, JNI_VERSION_10) == JNI_OK ? static_cast<JNIEnv*>(env)
                                                                : nullptr;
}

bool IsInterrupted() {
  JNIEnv* env = Jni();
  if (env == nullptr || env->ExceptionCheck() == JNI_TRUE || env->PushLocalFrame(2) != JNI_OK)
    return false;
  const absl::Cleanup pop = [env] {
    env->ExceptionClear();
    env->PopLocalFrame(nullptr);
  };
  jclass type = env->FindClass("java/lang/Thread");
  if (type == nullptr) return false;
  jobject thread = env->CallStaticObjectMethod(
      type, env->GetStaticMethodID(type, "currentThread", "()Ljava/lang/Thread;"));
  return env->ExceptionCheck() == JNI_FALSE &&
         env->CallBooleanMethod(thread, env->GetMethodID(type, "isInterrupted", "()Z")) == JNI_TRUE;
}

void FlushLog() noexcept {
  if (!any_waiting || Jni()->ExceptionCheck() == JNI_TRUE) return;
  Waiting& waiting = TheWaiting();
  absl::ReleasableMutexLock lock(&waiting.mutex);
  const Lines lines = std::exchange(waiting.lines, {});
  any_waiting = false;
  lock.Release();
  JNIEnv* env = Jni();
  for (const auto& [level, line] : lines) {
    if (env->PushLocalFrame(2) == JNI_OK) {
      jclass type = env->FindClass("dev/gradwire/internal/jni/Native");
      jmethodID log = type == nullptr ? nullptr : env->GetStaticMethodID(type, "log", "(Z[B)V");
      if (jbyteArray bytes = log == nullptr ? nullptr : ToBytes(line))
        env->CallStaticVoidMethod(type, log, level == Env::Level::kWarning ? 1 : 0, bytes);
      env->PopLocalFrame(nullptr);
    }
    // A logger that throws must not fail the call that it was told of.
    env->ExceptionClear();
  }
}

void Throw(const absl::Status& status) noexcept {
  // A JNI call that fails leaves an exception of its own.
  if (status.ok() || Jni()->ExceptionCheck() == JNI_TRUE) return;
  FlushLog();
  JNIEnv* env = Jni();
  jclass type = env->FindClass("dev/gradwire/GradwireException");
  jmethodID constructor = type == nullptr ? nullptr : env->GetMethodID(type, "<init>", "([B)V");
  jbyteArray message = constructor == nullptr ? nullptr : ToBytes(status.message());
  if (jobject exception = message == nullptr ? nullptr : env->NewObject(type, constructor, message))
    env->Throw(static_cast<jthrowable>(exception));
}

jbyteArray ToBytes(absl::string_view bytes) noexcept {
  const auto size = static_cast<jsize>(bytes.size());
  jbyteArray result = Jni()->NewByteArray(size);
  if (result != nullptr)
    Jni()->SetByteArrayRegion(result, 0, size, reinterpret_cast<const jbyte*>(bytes.data()));
  return result;
}

}  // namespace gradwire::jni
