#ifndef GRADWIRE_CC_JNI_MODULE_GRAPH_H_
#define GRADWIRE_CC_JNI_MODULE_GRAPH_H_

#include <cstdint>

namespace gradwire::jni {

// Has a TorchScript module run its graph as it is written, from now on. LibTorch otherwise rewrites
// the graph after the first passes of each process, so a run that resumes would round otherwise
// than one that never stopped.
void KeepGraph(int64_t module);

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_MODULE_GRAPH_H_
