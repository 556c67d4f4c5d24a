#include "base/system_names.h"

#include <errno.h>
#include <sys/syscall.h>

#include "base/memory.h"

static const char *const calls[] = {
#define CALL(name) [__NR_##name] = #name,
#define ERROR(name)
#include <system_names.inc>
#undef CALL
#undef ERROR
};

static const char *const errors[] = {
#define CALL(name)
#define ERROR(name) [name] = #name,
#include <system_names.inc>
};

const char *system_call_name(int number)
{
	return (size_t)number < COUNT_OF(calls) ? calls[number] : NULL;
}

const char *errno_name(int number)
{
	return (size_t)number < COUNT_OF(errors) ? errors[number] : NULL;
}
