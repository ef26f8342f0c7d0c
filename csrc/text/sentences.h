// Walks a text once, reporting its tokens and where its sentences end. Only doubtful cases ask
// for a capital letter, so prose written in lower case is split too.
#pragma once

#include "tokens.h"

namespace pyopinion::text {

// A line this long that ends without punctuation is taken as wrapped prose, not as a list item.
constexpr int64_t wrapped_line_length = 55;

// Text without any punctuation is cut at this many tokens, which bounds the memory of a sentence.
constexpr int64_t longest_sentence = 1000;

// Closing quotes and brackets stay with the sentence that they follow.
template <class Char>
bool is_closer(Text<Char> token, bool attached) {
  if (is_word(token[0])) return false;
  if (token.size > 1) return token.is("''") || token.is("-rrb-") || token.is("-rsb-");
  return is_one_of(token[0], U")]}”’」") || (attached && is_one_of(token[0], U"\"'»«“"));
}

template <class Char>
bool is_common_opener(Text<Char> token) {
  for (const std::string_view word :
       {"the",  "a",     "an",    "it",  "he", "she", "they",    "we", "i",    "you", "this",
        "that", "these", "there", "but", "in", "if",  "however", "my", "when", "what"})
    if (token.is(word)) return true;
  return false;
}

// Whether `token` opens a new sentence after a token of role `ending`, and perhaps closers.
template <class Char>
bool opens_sentence(Text<Char> token, Role ending, bool after_closer, bool touches_period) {
  const char32_t first = token[0];
  if (ending == Role::abbreviation) return is_upper(first) && is_common_opener(token);
  if (ending == Role::ellipsis) return is_upper(first);
  if (token.size == 1 && is_one_of(first, U",;:")) return false;
  if (touches_period && is_digit(first)) return false;            // a .45 revolver
  return !(is_lower(first) && (after_closer || touches_period));  // "Why?" he asked; example.com
}

// Calls on_token(start, end) for each token, and on_sentence(tokens) after each sentence's last.
template <class Char, class OnToken, class OnSentence>
void scan(Text<Char> text, Style style, OnToken on_token, OnSentence on_sentence) {
  const TokenRules<Char> rules(text, style);
  int64_t length = 0, line_start = 0, previous_end = 0;
  Role ending = Role::plain;
  bool after_closer = false;
  const auto end_sentence = [&] {
    if (length > 0) on_sentence(length);
    length = 0;
    ending = Role::plain;
  };
  for (int64_t i = 0; i < text.size;) {
    const char32_t c = text.data[i];
    if (is_space(c)) {
      ++i;
      if (c == ' ' || !is_line_end(c) || (c == '\r' && text[i] == '\n')) continue;
      if (i - line_start < wrapped_line_length || c == 0x2029) end_sentence();
      line_start = i;
      continue;
    }
    const auto [end, role] = rules.next(i);
    if (role == Role::markup) {
      end_sentence();
      i = end;
      continue;
    }
    const Text<Char> token = text.slice(i, end);
    const bool attached = i == previous_end;
    if (ending != Role::plain && is_closer(token, attached)) {
      // After a period and a quote the sentence is over, whatever the next letter's case.
      after_closer |= text[previous_end - 1] != '.';
    } else {
      if (ending != Role::plain && role != Role::stop && role != Role::ellipsis &&
          opens_sentence(token, ending, after_closer, attached && text[i - 1] == '.'))
        end_sentence();
      ending = role;
      after_closer = false;
    }
    on_token(i, end);
    if (++length == longest_sentence) end_sentence();
    previous_end = end;
    i = end + (text[end] == ' ');
  }
  end_sentence();
}

}  // namespace pyopinion::text
