#ifndef GRADWIRE_CC_JNI_MODULE_BUFFERS_H_
#define GRADWIRE_CC_JNI_MODULE_BUFFERS_H_

#include <jni.h>

#include "cc/tensor/tensor_map.h"

namespace gradwire::jni {

// Returns the buffers of the TorchScript module behind a PtSymbolBlock's handle.
// DJL itself shows only the parameters.
TensorMap ModuleBuffers(jlong module);

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_MODULE_BUFFERS_H_
