// Cuts a text into tokens much as the Penn Treebank does. Text that is already cut that way
// keeps its tokens.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <unordered_map>

#include "characters.h"

namespace pyopinion::text {

// A token's part in ending sentences.
enum class Role {
  plain,
  stop,          // . ! ?
  ellipsis,      // ...
  abbreviation,  // U.S., etc.: its period may also end the sentence
  markup,        // <br />: ends the sentence and is no token
};

struct Token {
  int64_t end;
  Role role = Role::plain;
};

// The two habits in which corpora differ most.
struct Style {
  bool split_contractions;
  bool split_hyphens;
};

template <class Char>
class TokenRules {
 public:
  TokenRules(Text<Char> text, Style style) : text_(text), style_(style) {}

  // The token that begins at `start`, which holds no space.
  Token next(int64_t start) const {
    const int64_t end = start + text_.letters(start).count;
    if (text_[end] == ' ' && !is_cannot(start, end)) return {end};
    return is_word(text_[start]) ? word(start, skip(end, is_word)) : symbol(start);
  }

 private:
  int64_t skip(int64_t i, bool (*wanted)(char32_t)) const {
    while (i < text_.size && wanted(text_.data[i])) ++i;
    return i;
  }

  // The length of the first of `options` that stands at `i`, or 0.
  int64_t match(int64_t i, std::initializer_list<std::string_view> options) const {
    for (const std::string_view option : options)
      if (text_.has(i, option)) return option.size();
    return 0;
  }

  // The length of the clitic ('s, 're, ...) whose apostrophe is at `i`, or 0.
  int64_t clitic(int64_t i) const {
    const int64_t letters = match(i + 1, {"s", "m", "d", "re", "ve", "ll"});
    return letters && !is_word(text_[i + 1 + letters]) ? 1 + letters : 0;
  }

  bool is_cannot(int64_t start, int64_t end) const {
    constexpr uint64_t cannot = 0x746F6E6E6163;
    return text_.letters(start).lower().bytes == cannot && end == start + 6 &&
           style_.split_contractions;
  }

  // The token that opens with the word characters from `start` to `end`.
  Token word(int64_t start, int64_t end) const {
    if (is_cannot(start, end)) return {start + 3};
    for (int64_t part = start; text_[end] != ' '; part = end + 1, end = skip(part, is_word)) {
      const char32_t before = text_[end - 1], c = text_[end], after = text_[end + 1];
      if (const int64_t url = c == ':' || c == '.' ? url_end(start, end) : 0) return {url};
      if (is_apostrophe(c) && is_letter(after)) {
        if (!style_.split_contractions) continue;
        if (text_.has(end - 1, "n") && text_.has(end + 1, "t") && !is_word(text_[end + 2]))
          return {end - 1 == start ? end + 2 : end - 1};
        if (clitic(end)) break;
        if (is_elision(text_.slice(start, end), after)) return {end + 1};
        continue;
      }
      if (is_one_of(c, U"-‐‑") && is_word(after) && !style_.split_hyphens) continue;
      if (is_one_of(c, U".,:/") && is_digit(before) && is_digit(after)) continue;
      if (c == '&' && is_upper(before) && is_upper(after)) continue;
      if (c != '.') break;

      const bool one_letter = end - part == 1 && is_letter(before);
      if (one_letter && is_letter(after) && !is_word(text_[end + 2])) continue;  // inside U.S.A
      const bool acronym = one_letter && part > start && text_[part - 1] == '.';
      const bool initial = one_letter && is_upper(before) && before != 'I' && part == start;
      if (acronym && after == '-' && !style_.split_hyphens &&
          is_word(text_[end + 2])) {  // U.S.-led
        ++end;
        continue;
      }
      if (after == '.' && text_[end + 2] == '.' && !acronym) break;
      if (acronym || initial) return {end + 1, Role::abbreviation};
      return with_period(part, end);
    }
    return {end};
  }

  // French and Italian l'hôtel, qu'il.
  static bool is_elision(Text<Char> stem, char32_t after) {
    return (stem.is("qu") || (stem.size == 1 && is_one_of(to_lower(stem[0]), U"cdjlmnst"))) &&
           is_one_of(to_lower(after), U"aeiouyhàâéèêîô");
  }

  int64_t url_end(int64_t start, int64_t end) const {
    if (end - start > 5 || !match(start, {"http://", "https://", "www."})) return 0;
    int64_t last = end;  // punctuation after an address belongs to the sentence
    for (int64_t i = end; !is_space(text_[i]) && !is_one_of(text_[i], U"<>\""); ++i)
      if (is_word(text_[i]) || text_[i] == '/') last = i + 1;
    return last;
  }

  // The word that ends before the period at `end`, with the period if it is an abbreviation.
  Token with_period(int64_t start, int64_t end) const {
    enum Use { title, any_case, capitalised, before_number };
    static const auto uses = [] {
      std::unordered_map<std::string, Use> table;
      for (auto w : {"mr",  "mrs",  "ms",  "dr",  "drs",  "prof", "messrs", "mme", "lt", "lieut",
                     "sgt", "capt", "col", "maj", "brig", "adm",  "gov",    "sen", "mt", "vs"})
        table[w] = title;
      for (auto w : {"etc", "inc", "corp", "ltd", "jr", "sr", "st", "bros", "approx", "dept", "jan",
                     "feb", "aug", "sept", "oct", "nov", "dec", "calif"})
        table[w] = any_case;
      for (auto w : {"co", "cos", "gen", "rep", "rev",  "mar",  "apr",  "sep",  "ave",  "fla",
                     "va", "ga",  "pa",  "ky",  "mich", "conn", "colo", "ariz", "tenn", "wis"})
        table[w] = capitalised;
      for (auto w : {"no", "nos", "vol", "pp", "ext", "fig"}) table[w] = before_number;
      return table;
    }();
    if (end - start > 6) return {end};
    std::string stem;
    for (int64_t i = start; i < end; ++i) stem += char(std::min(to_lower(text_[i]), U'\x7F'));
    const auto found = uses.find(stem);
    if (found == uses.end() || (found->second == capitalised && !is_upper(text_[start])) ||
        (found->second == before_number && !is_digit(text_[end + 1 + (text_[end + 1] == ' ')])))
      return {end};
    return {end + 1, found->second == title ? Role::plain : Role::abbreviation};
  }

  Token symbol(int64_t start) const {
    const char32_t c = text_[start];
    const auto run = [&] {
      int64_t end = start + 1;
      while (text_[end] == c) ++end;
      return end;
    };
    int64_t length = 0;
    switch (c) {
      case ',':
        return {start + 1};
      case '.':
        return {run(), text_[start + 1] == '.' ? Role::ellipsis : Role::stop};
      case U'…':
        return {run(), Role::ellipsis};
      case '<':
        length = match(start, {"<br />", "<br/>", "<br>", "</br>", "<p>", "</p>", "<sssss>"});
        if (length) return {start + length, Role::markup};
        break;
      case '-':
        length = match(start, {"-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"});
        return {length ? start + length : run()};
      case '&':
        length = match(start, {"&amp;", "&quot;", "&lt;", "&gt;", "&#34;", "&#39;"});
        break;
      case ':':
      case ';':
        length = match(start + 1, {")", "(", "-)", "-(", "d", "p"});
        length = length && !is_word(text_[start + 1 + length]) ? length + 1 : 0;
        break;
      case '\\':
        length = match(start, {"\\/", "\\*"});
        break;
      case '`':
      case '\'':
        length = match(start, {"``", "''"});
        break;
      default:
        if (is_one_of(c, U"!?。！？।؟۔։።")) return {start + 1, Role::stop};
    }
    if (!length && is_apostrophe(c)) length = clitic(start);
    if (length) return {start + length};
    return {skip(start + 1, [](char32_t next) { return kind(next) == Kind::mark; })};
  }

  Text<Char> text_;
  Style style_;
};

}  // namespace pyopinion::text
