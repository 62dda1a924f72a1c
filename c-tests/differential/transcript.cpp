#include "transcript.hpp"

#include <cstdarg>
#include <cstdio>

namespace differential {

std::string text(const char *format, ...) {
  char buffer[256];
  va_list values;
  va_start(values, format);
  vsnprintf(buffer, sizeof buffer, format, values);
  va_end(values);
  return buffer;
}

void say(const std::string &line) {
  puts(line.c_str());
  fflush(stdout);
}

bool note(const std::string &call, int status) {
  say(text("  %s: %d", call.c_str(), status));
  return status == 0;
}

std::string relative(const void *address, const void *start) {
  return address ? text("start%+td", static_cast<const char *>(address) - static_cast<const char *>(start)) : "null";
}

std::string sample(const char *start, size_t size, cu::Stream stream) {
  std::string bytes = "bytes";
  for (size_t offset : {size_t(0), size / 2, size - 1}) {
    unsigned char byte = 0;
    int status = cu::MemcpyAsync(&byte, start + offset, 1, stream);
    if (!status) status = cu::StreamSynchronize(stream);
    bytes += status ? text(" error %d", status) : text(" %d", byte);
  }
  return bytes;
}

}  // namespace differential
