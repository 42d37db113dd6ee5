#ifndef GRADWIRE_CC_EXPERIMENT_USER_TEXT_H_
#define GRADWIRE_CC_EXPERIMENT_USER_TEXT_H_

#include <string>

#include "absl/strings/string_view.h"

namespace gradwire {

// Returns `text` with a ? for each control character, and for each byte above ASCII
// unless it is valid UTF-8.
std::string Printable(absl::string_view text);

// Returns Printable(text), escaped for an XML element or attribute.
std::string XmlText(absl::string_view text);

// Returns Printable(text) as a CSV field, which no spreadsheet takes for a formula.
std::string CsvField(absl::string_view text);

}  // namespace gradwire

#endif  // GRADWIRE_CC_EXPERIMENT_USER_TEXT_H_
