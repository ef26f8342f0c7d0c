// pyopinion._text: Python strings to word ids. Strings are read in place, with the GIL held.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "sentences.h"
#include "vocabulary.h"

namespace py = pybind11;

namespace pyopinion::text {
namespace {

// Calls use(Text) for each item of `strings`.
template <class Use>
void for_each_text(const py::iterable& strings, Use use) {
  if (py::isinstance<py::str>(strings)) throw py::type_error("expected several strings, got one");
  for (const py::handle item : strings) {
    PyObject* string = item.ptr();
    if (!PyUnicode_Check(string))
      throw py::type_error(std::string("expected a string, got ") + Py_TYPE(string)->tp_name);
    const int64_t size = PyUnicode_GetLength(string);
    if (size > std::numeric_limits<int32_t>::max())
      throw std::length_error("a text holds fewer than 2**31 characters");
    switch (PyUnicode_KIND(string)) {
      case PyUnicode_1BYTE_KIND:
        use(Text<Py_UCS1>{PyUnicode_1BYTE_DATA(string), size});
        break;
      case PyUnicode_2BYTE_KIND:
        use(Text<Py_UCS2>{PyUnicode_2BYTE_DATA(string), size});
        break;
      default:
        use(Text<Py_UCS4>{PyUnicode_4BYTE_DATA(string), size});
    }
  }
}

template <class T>
py::array_t<T> to_array(const std::vector<T>& values) {
  return py::array_t<T>(values.size(), values.data());
}

template <class ToId>
py::array_t<int32_t> ids_of(const py::iterable& words, ToId to_id) {
  std::vector<int32_t> ids;
  for_each_text(words, [&](auto word) { ids.push_back(to_id(word)); });
  return to_array(ids);
}

py::list words(const Vocabulary& vocabulary) {
  py::list result;
  for (int32_t id = 0; id < vocabulary.size(); ++id) {
    const std::string_view word = vocabulary.word(id);
    PyObject* decoded = PyUnicode_DecodeUTF8(word.data(), word.size(), "surrogatepass");
    if (!decoded) throw py::error_already_set();
    result.append(py::reinterpret_steal<py::str>(decoded));
  }
  return result;
}

py::tuple tokenize(const py::iterable& texts, Vocabulary& vocabulary, bool grow, bool lowercase,
                   bool split_contractions, bool split_hyphens) {
  std::vector<int32_t> ids, starts, ends;
  std::vector<int64_t> sentence_lengths, sentence_counts;
  for_each_text(texts, [&](auto text) {
    const size_t sentences_before = sentence_lengths.size();
    const auto on_token = [&](int64_t start, int64_t end) {
      const auto word = text.slice(start, end);
      int32_t id = 0;
      if (const Letters letters = text.letters(start); letters.count == word.size) {
        id = vocabulary.find_exact(grow && lowercase ? letters.lower() : letters);
        if (id == 0 && !grow) id = vocabulary.find_exact(letters.lower());
      }
      if (id == 0) id = grow ? vocabulary.add(word, lowercase) : vocabulary.find(word);
      ids.push_back(id);
      starts.push_back(int32_t(start));
      ends.push_back(int32_t(end));
    };
    scan(text, {split_contractions, split_hyphens}, on_token,
         [&](int64_t length) { sentence_lengths.push_back(length); });
    sentence_counts.push_back(sentence_lengths.size() - sentences_before);
  });
  return py::make_tuple(to_array(ids), to_array(starts), to_array(ends), to_array(sentence_lengths),
                        to_array(sentence_counts));
}

}  // namespace

PYBIND11_MODULE(_text, module) {
  py::class_<Vocabulary>(module, "Vocabulary")
      .def(py::init<>())
      .def(py::init([](const py::bytes& saved) { return Vocabulary(std::string_view(saved)); }))
      .def("__len__", &Vocabulary::size)
      .def("to_bytes", [](const Vocabulary& self) { return py::bytes(self.bytes()); })
      .def("words", &words)
      .def("lookup",
           [](Vocabulary& self, const py::iterable& words) {
             return ids_of(words, [&](auto word) { return self.find(word); });
           })
      .def("add", [](Vocabulary& self, const py::iterable& words, bool lowercase) {
        return ids_of(words, [&](auto word) { return self.add(word, lowercase); });
      });
  module.def("tokenize", &tokenize);
}

}  // namespace pyopinion::text
