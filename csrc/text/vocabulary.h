// Words and their ids. A word is kept in one canonical spelling, whichever way a corpus, a
// vector file or a user wrote it.
#pragma once

#include <cstring>
#include <limits>
#include <stdexcept>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "characters.h"

namespace pyopinion::text {

enum class Case { kept, lower, capitalised };

// Writes words as canonical UTF-8. Lone surrogates are encoded like any other code point.
class Speller {
 public:
  // The result lasts until the next call, and eight bytes may be read from its start.
  template <class Char>
  std::string_view spell(Text<Char> word, Case letter_case) {
    if (!may_compose(word)) return spell_composed(word, letter_case);
    const std::u32string whole = composed(word);
    return spell_composed(Text<char32_t>{whole.data(), int64_t(whole.size())}, letter_case);
  }

 private:
  template <class Char>
  std::string_view spell_composed(Text<Char> word, Case letter_case) {
    if (buffer_.size() < size_t(4 * word.size + 16)) buffer_.resize(4 * word.size + 16);
    char* out = buffer_.data();
    for (int64_t i = 0; i < word.size; ++i) {
      char32_t c = word.data[i];
      if (letter_case != Case::kept) c = to_lower(c);
      if (letter_case == Case::capitalised && i == 0) c = Py_UNICODE_TOUPPER(c);
      if (c == '\\' && is_one_of(word[i + 1], U"/*")) continue;  // Treebank escapes
      if (c < 128 && c != '`') {
        *out++ = char(c);
      } else {
        out = append(c, out);
      }
    }
    std::string_view spelling(buffer_.data(), out - buffer_.data());
    if (spelling.size() < 2 || is_word(word[0])) return spelling;
    const std::string_view plain = plain_punctuation(spelling);
    std::memmove(buffer_.data(), plain.data(), plain.size());
    return {buffer_.data(), plain.size()};
  }

  static char* append(char32_t c, char* out) {
    const auto put = [&](std::string_view s) { return out + s.copy(out, s.size()); };
    if (is_one_of(c, U"`´‘’‚‹›")) return put("'");
    if (is_one_of(c, U"“”„«»")) return put("\"");
    if (is_one_of(c, U"–—―")) return put("--");
    if (is_one_of(c, U"‐‑")) return put("-");
    if (c == U'…') return put("...");
    if (c == 0xAD) return out;  // soft hyphen
    const int trailing = c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;
    *out++ = char((0xFF80 >> trailing) | (c >> 6 * trailing));
    for (int i = trailing - 1; i >= 0; --i) *out++ = char(0x80 | ((c >> 6 * i) & 0x3F));
    return out;
  }

  static std::string_view plain_punctuation(std::string_view token) {
    static const std::unordered_map<std::string_view, std::string_view> plain = {
        {"-LRB-", "("}, {"-RRB-", ")"}, {"-LSB-", "["},   {"-RSB-", "]"}, {"-LCB-", "{"},
        {"-RCB-", "}"}, {"-lrb-", "("}, {"-rrb-", ")"},   {"-lsb-", "["}, {"-rsb-", "]"},
        {"-lcb-", "{"}, {"-rcb-", "}"}, {"''", "\""},     {"&amp;", "&"}, {"&lt;", "<"},
        {"&gt;", ">"},  {"&#39;", "'"}, {"&quot;", "\""}, {"&#34;", "\""}};
    if (token.find_first_not_of('.') == token.npos) return "...";
    if (token.find_first_not_of('-') == token.npos) return "--";
    const auto found = plain.find(token);
    return found == plain.end() ? token : found->second;
  }

  std::vector<char> buffer_;
};

// Id 0 is the empty word, and stands for every unknown one.
class Vocabulary {
 public:
  Vocabulary() : Vocabulary(std::string_view(&terminator, 1)) {}

  // From `bytes()`. Hashing a word costs less than reading its slot from a file would.
  explicit Vocabulary(std::string_view saved) : bytes_(saved), starts_{0} {
    if (saved.empty() || saved.front() != terminator || saved.back() != terminator)
      throw std::invalid_argument("the vocabulary is damaged");
    for (size_t i = 0; i < saved.size(); ++i)
      if (saved[i] == terminator) starts_.push_back(i + 1);
    bytes_.append(padding, '\0');
    rehash();
  }

  std::string_view bytes() const { return {bytes_.data(), starts_.back()}; }
  int32_t size() const { return int32_t(starts_.size() - 1); }

  std::string_view word(int32_t id) const {
    return {bytes_.data() + starts_[id], starts_[id + 1] - starts_[id] - 1};
  }

  // The word as written, else in lower case, else capitalised, else 0.
  template <class Char>
  int32_t find(Text<Char> word) {
    for (const Case letter_case : {Case::kept, Case::lower, Case::capitalised})
      if (const int32_t id = slot(speller_.spell(word, letter_case)).id) return id;
    return 0;
  }

  // The id of exactly these letters, or 0.
  int32_t find_exact(Letters word) const {
    for (size_t i = home(word.bytes);; i = (i + 1) & (slots_.size() - 1)) {
      const Slot& s = slots_[i];
      if (s.id == 0 || (s.head == word.bytes && s.length == uint32_t(word.count))) return s.id;
    }
  }

  template <class Char>
  int32_t add(Text<Char> word, bool lowercase) {
    const std::string_view spelling = speller_.spell(word, lowercase ? Case::lower : Case::kept);
    Slot& found = slot(spelling);
    if (found.id != 0 || spelling.empty()) return found.id;
    if (size() == std::numeric_limits<int32_t>::max())
      throw std::length_error("a vocabulary holds fewer than 2**31 words");
    const int32_t id = size();
    found = {head(spelling), uint32_t(spelling.size()), id};
    bytes_.resize(starts_.back());
    starts_.push_back(bytes_.append(spelling).append(1, terminator).size());
    bytes_.append(padding, '\0');
    if (crowded()) rehash();
    return id;
  }

 private:
  static constexpr char terminator = '\xFF';  // never part of UTF-8
  static constexpr size_t padding = 8;        // lets `head` read past the last word

  // Most words fit in `head`, so that finding one touches a single cache line.
  struct Slot {
    uint64_t head = 0;
    uint32_t length = 0;
    int32_t id = 0;
  };

  static uint64_t head(std::string_view word) {
    uint64_t bytes;
    std::memcpy(&bytes, word.data(), 8);
    return word.size() >= 8 ? bytes : bytes & ((uint64_t{1} << 8 * word.size()) - 1);
  }

  size_t home(uint64_t key) const { return (key ^ key >> 29) * 0x9E3779B97F4A7C15 >> (64 - bits_); }

  size_t home(std::string_view word) const {
    return home(word.size() <= 8 ? head(word) : std::hash<std::string_view>{}(word));
  }

  // The word's slot, or the empty one where it belongs.
  Slot& slot(std::string_view spelling) {
    const uint64_t first = head(spelling);
    for (size_t i = home(spelling);; i = (i + 1) & (slots_.size() - 1)) {
      Slot& s = slots_[i];
      if (s.id == 0) return s;
      if (s.head == first && s.length == uint32_t(spelling.size()) &&
          (spelling.size() <= 8 || word(s.id) == spelling))
        return s;
    }
  }

  bool crowded() const { return 3 * size_t(size()) > size_t{2} << bits_; }

  void rehash() {
    while (crowded()) ++bits_;
    slots_.assign(size_t{1} << bits_, {});
    constexpr int32_t ahead = 16;
    for (int32_t id = 1; id < size(); ++id) {
      if (id < size() - ahead) __builtin_prefetch(&slots_[home(word(id + ahead))]);
      const std::string_view spelling = word(id);
      slot(spelling) = {head(spelling), uint32_t(spelling.size()), id};
    }
  }

  std::string bytes_;           // each word, then the terminator
  std::vector<size_t> starts_;  // of each word in bytes_, then their end
  std::vector<Slot> slots_;
  int bits_ = 6;
  Speller speller_;
};

}  // namespace pyopinion::text
