// What the program prints. It holds no address and no id, so two runs can be compared as text.
#pragma once

#include <string>

#include "support/work.hpp"

namespace differential {

std::string text(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Writes a line at once, since the peer process writes to the same file.
void say(const std::string &line);
// Says which call gave which status, and returns whether it succeeded.
bool note(const std::string &call, int status);
// `address` as a distance from `start`.
std::string relative(const void *address, const void *start);
// The first, middle and last byte, as a copy on `stream` finds them.
std::string sample(const char *start, size_t size, cu::Stream stream);

}  // namespace differential

#define NOTE(call) differential::note(#call, call)
