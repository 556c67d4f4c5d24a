#include "trace/call_values.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

/* An entry is a byte with its form and this mark, and then its name and its text. */
enum { AT_END = 4, MOST_TEXT_BYTES = 1024 };

static struct call_values *values_of(const void *bytes, size_t size)
{
	struct call_values *values = checked(malloc(sizeof(*values) + size));

	values->size = (uint32_t)size;
	memcpy(values->bytes, bytes, size);
	return values;
}

struct call_values *call_values_new(void)
{
	return values_of("", 0);
}

struct call_values *call_values_parse(const void *bytes, size_t size)
{
	const char *end = (const char *)bytes + size;

	for (const char *at = bytes; at < end; at++) {
		if ((unsigned char)*at >= 2 * AT_END)
			return NULL;
		for (int part = 0; part < 2; part++)
			if (!(at = memchr(at + 1, '\0', (size_t)(end - at - 1))))
				return NULL;
	}
	return values_of(bytes, size);
}

struct call_values *call_values_copy(const struct call_values *values)
{
	return values ? values_of(values->bytes, values->size) : NULL;
}

static size_t kept_length(const char *text)
{
	size_t length = strnlen(text, MOST_TEXT_BYTES);

	return text[length] ? text_whole_length(text, length) : length;
}

void call_values_add(struct call_values **values, struct call_value value)
{
	const char *parts[] = {value.name ?: "", value.text ?: ""};
	const size_t lengths[] = {kept_length(parts[0]), kept_length(parts[1])};
	size_t size = (*values)->size + lengths[0] + lengths[1] + 3;

	*values = checked(realloc(*values, sizeof(**values) + size));

	char *to = (*values)->bytes + TAKE_LEAVING((*values)->size, (uint32_t)size);

	*to++ = (char)(value.form | (value.is_at_end ? AT_END : 0));
	for (size_t i = 0; i < COUNT_OF(parts); i++) {
		to = mempcpy(to, parts[i], lengths[i]);
		*to++ = '\0';
	}
}

struct call_values *call_values_join(struct call_values *arguments, struct call_values *ending)
{
	if (!arguments && ending) {
		arguments = call_values_new();
		call_values_add(&arguments, (struct call_value){.form = FORM_ELLIPSIS});
	}
	CALL_VALUES_FOR (value, ending, true)
		call_values_add(&arguments, value);
	free(ending);
	return arguments;
}

bool call_values_next(const struct call_values *values, bool is_at_end, size_t *at,
		      struct call_value *value)
{
	while (values && *at < values->size) {
		const char *entry = values->bytes + *at;
		const char *text = entry + 1 + strlen(entry + 1) + 1;

		*value = (struct call_value){*entry % AT_END, *entry & AT_END, entry + 1, text};
		*at = (size_t)(text - values->bytes) + strlen(text) + 1;
		if (value->is_at_end == is_at_end)
			return true;
	}
	return false;
}
