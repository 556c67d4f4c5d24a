#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_set(struct error *err, enum exit_status status, const char *format, ...)
{
	/* Built aside, so that a new cause may quote the old one. */
	struct error fresh = {.status = status};
	va_list args;

	va_start(args, format);
	vsnprintf(fresh.cause, sizeof(fresh.cause), format, args);
	va_end(args);
	*err = fresh;
}

void error_set_remedy(struct error *err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(err->remedy, sizeof(err->remedy), format, args);
	va_end(args);
}
