#include <atomic>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/attributes.h"
#include "absl/base/const_init.h"
#include "absl/base/no_destructor.h"
#include "absl/base/thread_annotations.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/env.h"
#include "cc/jni/jni_support.h"

namespace gradwire::jni {
namespace {

// Later ones are dropped, while no thread of Java's comes for them.
constexpr size_t kMostWaitingLines = 1000;

using Lines = std::vector<std::pair<Env::Level, std::string>>;

std::atomic<JavaVM*> machine = nullptr;
std::atomic<bool> any_waiting = false;
ABSL_CONST_INIT absl::Mutex mutex(absl::kConstInit);
absl::NoDestructor<Lines> waiting ABSL_GUARDED_BY(mutex);

}  // namespace

void LogToJava(JavaVM* vm) {
  machine = vm;
  Env::RedirectLog([](Env::Level level, absl::string_view line) {
    {
      const absl::MutexLock lock(&mutex);
      if (waiting->size() < kMostWaitingLines) waiting->emplace_back(level, line);
      any_waiting = true;
    }
    JNIEnv* env = nullptr;
    if (machine.load()->GetEnv(reinterpret_cast<void**>(&env), JNI_VERSION_10) == JNI_OK)
      FlushLog(env);
  });
}

void FlushLog(JNIEnv* env) noexcept {
  if (!any_waiting || env->ExceptionCheck() == JNI_TRUE) return;
  Lines lines;
  {
    const absl::MutexLock lock(&mutex);
    lines.swap(*waiting);
    any_waiting = false;
  }
  for (const auto& [level, line] : lines) {
    if (env->PushLocalFrame(2) == JNI_OK) {
      jclass type = env->FindClass("dev/gradwire/internal/jni/Native");
      jmethodID log = type == nullptr ? nullptr : env->GetStaticMethodID(type, "log", "(Z[B)V");
      jbyteArray bytes = log == nullptr ? nullptr : ToBytes(env, line);
      if (bytes != nullptr)
        env->CallStaticVoidMethod(type, log, level == Env::Level::kWarning ? JNI_TRUE : JNI_FALSE,
                                  bytes);
      env->PopLocalFrame(nullptr);
    }
    // A logger that throws must not fail the call that it was told of.
    env->ExceptionClear();
  }
}

}  // namespace gradwire::jni
