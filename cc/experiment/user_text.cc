#include "cc/experiment/user_text.h"

#include <utf8_validity.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace gradwire {

std::string Printable(absl::string_view text) {
  const bool is_utf8 = utf8_range::IsStructurallyValid(text);
  // XML forbids U+FFFE and U+FFFF.
  std::string result =
      absl::StrReplaceAll(text, {{"\xEF\xBF\xBE", "?"}, {"\xEF\xBF\xBF", "?"}, {"\t", " "}});
  for (char& each : result) {
    if (absl::ascii_iscntrl(each) || (!is_utf8 && !absl::ascii_isascii(each))) each = '?';
  }
  return result;
}

std::string XmlText(absl::string_view text) {
  return absl::StrReplaceAll(
      Printable(text),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&apos;"}});
}

std::string CsvField(absl::string_view text) {
  std::string field = Printable(text);
  if (absl::StripLeadingAsciiWhitespace(field).find_first_of("=+-@") == 0) field.insert(0, "'");
  if (field.find_first_of(",;\"") == std::string::npos) return field;
  return absl::StrCat("\"", absl::StrReplaceAll(field, {{"\"", "\"\""}}), "\"");
}

}  // namespace gradwire
