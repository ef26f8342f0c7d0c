// What kind of character a code point is. Needs the GIL: Python's Unicode tables are the source.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string>

namespace pyopinion::text {

// The kinds from `letter` on make up words. A mark (accent, vowel sign, joiner) also extends a
// symbol.
enum class Kind : uint8_t { unseen, space, symbol, letter, digit, mark };

inline Kind classify(char32_t c) {
  const bool invisible = c == 0x200B || c == 0xFEFF;
  if (invisible) return Kind::space;
  if (c == 0x3099 || c == 0x309A) return Kind::mark;  // the voicing marks of kana
  // Chinese and Japanese have no spaces, so each character is a token.
  if ((c >= 0x3041 && c <= 0x30FF) || (c >= 0x3400 && c <= 0x9FFF)) return Kind::symbol;
  const auto character = pybind11::module_::import("builtins").attr("chr")(uint32_t{c});
  const auto category =
      pybind11::module_::import("unicodedata").attr("category")(character).cast<std::string>();
  if (category[0] == 'Z' || category == "Cc") return Kind::space;
  if (category[0] == 'L' || c == '_') return Kind::letter;
  if (category[0] == 'N') return Kind::digit;
  if (category[0] == 'M' || category == "Cf") return Kind::mark;
  return Kind::symbol;
}

inline std::array<Kind, 0x110000> known_kinds{};

inline Kind kind(char32_t c) {
  if (__builtin_expect(known_kinds[c] == Kind::unseen, 0)) known_kinds[c] = classify(c);
  return known_kinds[c];
}

inline bool is_space(char32_t c) { return kind(c) == Kind::space; }
inline bool is_word(char32_t c) { return kind(c) >= Kind::letter; }
inline bool is_letter(char32_t c) { return kind(c) == Kind::letter; }
inline bool is_digit(char32_t c) { return kind(c) == Kind::digit; }
inline bool is_upper(char32_t c) { return c < 128 ? c - 'A' < 26 : Py_UNICODE_ISUPPER(c); }
inline bool is_lower(char32_t c) { return c < 128 ? c - 'a' < 26 : Py_UNICODE_ISLOWER(c); }
inline bool is_apostrophe(char32_t c) { return c == '\'' || c == U'’' || c == U'´'; }
inline bool is_line_end(char32_t c) { return c == '\n' || c == '\r' || c == 0x2028 || c == 0x2029; }

inline char32_t to_lower(char32_t c) {
  return c < 128 ? c + (c - 'A' < 26 ? 32 : 0) : Py_UNICODE_TOLOWER(c);
}

inline bool is_one_of(char32_t c, std::u32string_view set) { return set.find(c) != set.npos; }

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
constexpr uint64_t each_byte = 0x0101010101010101;

// Up to eight ASCII letters, the first in the lowest byte. Most tokens are no more than this.
struct Letters {
  uint64_t bytes;
  int count;

  Letters lower() const { return {bytes | (bytes >> 1 & 0x20 * each_byte), count}; }
};

// A Python string's own storage: one, two or four bytes a character.
template <class Char>
struct Text {
  const Char* data;
  int64_t size;

  // Both ends of a text read as spaces, so rules may look around freely.
  char32_t operator[](int64_t i) const { return uint64_t(i) < uint64_t(size) ? data[i] : U' '; }

  // The ASCII letters that start at `i`, at most eight, found without a branch for each.
  Letters letters(int64_t i) const {
    uint64_t bytes = 0;
    if (sizeof(Char) == 1 && i + 8 <= size) {
      std::memcpy(&bytes, data + i, 8);
    } else {
      for (int k = 0; k < 8; ++k) bytes |= uint64_t{std::min((*this)[i + k], U'\xFF')} << 8 * k;
    }
    const uint64_t lower = (bytes | 0x20 * each_byte) & 0x7F * each_byte;
    const uint64_t from_a = lower + (0x80 - 'a') * each_byte;
    const uint64_t past_z = lower + (0x7F - 'z') * each_byte;
    const uint64_t others = (~from_a | past_z | bytes) & 0x80 * each_byte;
    if (others == 0) return {bytes, 8};
    const int count = __builtin_ctzll(others) / 8;
    return {bytes & ((uint64_t{1} << 8 * count) - 1), count};
  }

  Text slice(int64_t start, int64_t end) const { return {data + start, end - start}; }

  // Whether `lower`, an ASCII string, stands at `i` in any letter case.
  bool has(int64_t i, std::string_view lower) const {
    for (const char c : lower)
      if (to_lower((*this)[i++]) != char32_t(c)) return false;
    return true;
  }

  bool is(std::string_view lower) const { return size == int64_t(lower.size()) && has(0, lower); }
};

// Whether a word has accents or Hangul letters that may stand apart from their base, as macOS and
// some PDF readers write them.
template <class Char>
bool may_compose(Text<Char> word) {
  return sizeof(Char) > 1 && std::any_of(word.data, word.data + word.size, [](char32_t c) {
           return c >= 0x300 && (kind(c) == Kind::mark || (c >= 0x1160 && c <= 0x11FF));
         });
}

// The word in Unicode's form NFC.
template <class Char>
std::u32string composed(Text<Char> word) {
  namespace py = pybind11;
  const auto written = py::reinterpret_steal<py::object>(
      PyUnicode_FromKindAndData(sizeof(Char), word.data, word.size));
  if (!written) throw py::error_already_set();
  static const py::handle normalize =
      py::object(py::module_::import("unicodedata").attr("normalize")).release();
  const py::object normal = normalize("NFC", written);
  std::u32string result(PyUnicode_GetLength(normal.ptr()), 0);
  for (size_t i = 0; i < result.size(); ++i) result[i] = PyUnicode_ReadChar(normal.ptr(), i);
  return result;
}

}  // namespace pyopinion::text
