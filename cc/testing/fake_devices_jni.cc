// Loading this library gives DJL four fake devices. DJL cannot name PrivateUse1,
// so they take the place of "mps", which LibTorch for Linux lacks.

#include <jni.h>

#include "cc/testing/fake_devices.h"

extern "C" JNIEXPORT jint JNI_OnLoad(JavaVM* /*vm*/, void* /*reserved*/) {
  gradwire::testing::RegisterFakeDevices(c10::kMPS);
  return JNI_VERSION_10;
}
