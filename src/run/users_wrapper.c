#include "run/users_wrapper.h"

#include <libgen.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"

/* rustc runs in other directories. A bare name is left to the PATH. */
static char *whole_path(const char *wrapper, const char *folder)
{
	if (*wrapper == '/' || !strchr(wrapper, '/'))
		return copy_string(wrapper);

	char *here CLEANUP(free) = getcwd(NULL, 0);

	return format_string("%s/%s", folder ?: here ?: ".", wrapper);
}

char *wrapper_of_environment(void)
{
	const char *wrapper = getenv("RUSTC_WRAPPER");

	return wrapper ? whole_path(wrapper, NULL) : NULL;
}

/* KEY = "VALUE" # ORIGIN. A path in a file counts from the folder that holds its .cargo. */
char *wrapper_of_setting(char *line)
{
	char *quote = strpbrk(line, "\"'");
	char *end = quote ? strstr(quote + 1, *quote == '"' ? "\" # " : "' # ") : NULL;

	if (!end)
		return copy_string("");
	*end = '\0';

	char *origin = text_trim(end + strlen("' # "));

	return whole_path(quote + 1, *origin == '/' ? dirname(dirname(origin)) : NULL);
}
