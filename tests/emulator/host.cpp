#include "host.h"

#include <unistd.h>

#include <cstdarg>
#include <ctime>
#include <utility>

const char* setting(const char* name, const char* otherwise) {
  const char* value = getenv((std::string("CANN_EMU_") + name).c_str());
  return value ? value : otherwise;
}

double number(const char* name, double otherwise) { return *setting(name) ? atof(setting(name)) : otherwise; }

double now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

void sleep_until(double time) {
  for (double left; (left = time - now()) > 0;) usleep(std::min(left, 1e6) + 1);
}

void spend_host_time() {
  static const double cost = number("HOST_US", 5);
  for (double end = now() + cost; now() < end;) {}
}

void trace(const char* format, ...) {
  static const std::string* prefix = new std::string(setting("TRACE"));
  if (prefix->empty()) return;
  static FILE* file = fopen((*prefix + "." + std::to_string(getpid())).c_str(), "a");
  char line[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  fprintf(file, "%s\n", line);
  fflush(file);
}

static thread_local char recent_error[512];

int fail(Error code, const std::string& message) {
  snprintf(recent_error, sizeof recent_error, "%s\n", message.c_str());
  return code;
}

// CANN forgets a message once it has been read.
API const char* aclGetRecentErrMsg() {
  static thread_local char answer[sizeof recent_error];
  snprintf(answer, sizeof answer, "%s", recent_error);
  recent_error[0] = 0;
  return answer;
}
