#ifndef GRADWIRE_CC_SIM_MESSAGE_TEXT_H_
#define GRADWIRE_CC_SIM_MESSAGE_TEXT_H_

#include <google/protobuf/message.h>
#include <google/protobuf/text_format.h>

#include <string>

namespace gradwire::sim {

// Returns a message as one line for a trace, with its long strings cut short.
inline std::string MessageText(const google::protobuf::Message& message) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetTruncateStringFieldLongerThan(32);
  std::string text;
  printer.PrintToString(message, &text);
  return text;
}

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_MESSAGE_TEXT_H_
