#ifndef GRADWIRE_CC_CODEC_DEVICE_VALUES_H_
#define GRADWIRE_CC_CODEC_DEVICE_VALUES_H_

#include "cc/codec/device_encoding.h"
#include "cc/codec/values.h"

namespace gradwire {

// Emits every value of the stretch as PackValues would, but rounds them on the device.
void EmitRounded(DeviceEncoding& encoding, const Stretch& stretch, Precision precision);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_DEVICE_VALUES_H_
