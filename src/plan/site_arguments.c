#include "plan/site_arguments.h"

#include <string.h>

#include "code/operand.h"
#include "core/machine.h"
#include "plan/hook_specs.h"

static const char *const results = IS_ARM64 ? "-8@x0 -8@x1" : "-8@%rax -8@%rdx";

static struct site_arguments split(const struct elf_file *file, struct site site)
{
	struct site_arguments arguments = {file, .site = site};
	size_t hidden = strlen(site.hidden);

	operands_split(site.arguments, &arguments.operands);
	if (arguments.operands.count > hidden)
		arguments.visible_count = arguments.operands.count - hidden;
	return arguments;
}

struct site_arguments system_call_arguments(const struct elf_file *file, enum system_call_way way,
					    bool is_at_end)
{
	static const char *const x86[] = {
		[BY_INSTRUCTION] = "-8@%rdi -8@%rsi -8@%rdx -8@%r10 -8@%r8 -8@%r9 -4@%rax",
		[BY_CANCELLABLE_CALL] =
			"-8@%rdx -8@%rcx -8@%r8 -8@%r9 -8@(%rsp) -8@8(%rsp) -4@%rsi"};
	static const char *const arm64[] = {
		[BY_INSTRUCTION] = "-8@x0 -8@x1 -8@x2 -8@x3 -8@x4 -8@x5 -4@x8",
		[BY_CANCELLABLE_CALL] = "-8@x2 -8@x3 -8@x4 -8@x5 -8@x6 -8@x7 -4@x1"};
	static const char number[] = {HIDDEN_KEY, '\0'};
	struct site site = {SYSTEM_CALL_PROVIDER, "", IS_ARM64 ? "-8@x0" : "-8@%rax", .hidden = ""};

	if (!is_at_end) {
		site.arguments = (char *)(IS_ARM64 ? arm64 : x86)[way];
		memcpy(site.hidden, number, sizeof(number));
	}
	return split(file, site);
}

struct site_arguments site_arguments_of(const struct hooked_file *file,
					const struct hook_action *action, bool is_at_end)
{
	const struct hook_group *group = &file->groups.items[action->group];
	const struct site *probe = action_site(file, action);
	struct site site = {FUNCTION_PROVIDER, "", "", .address = action->address};

	if (group->kind == GROUP_SYSTEM_CALL)
		return system_call_arguments(file->binary->file, action->detail, is_at_end);
	if (group->kind != GROUP_COPY &&
	    (group->kind == GROUP_POINT ? !action->is_entry : is_at_end))
		site.arguments = (char *)results;
	else if (group->kind != GROUP_COPY)
		site.arguments = IS_ARM64 ? "-8@x0 -8@x1 -8@x2 -8@x3 -8@x4 -8@x5 -8@x6 -8@x7"
					  : "-8@%rdi -8@%rsi -8@%rdx -8@%rcx -8@%r8 -8@%r9";
	return split(file->binary->file, probe ? *probe : site);
}

void site_arguments_free(struct site_arguments *arguments)
{
	string_list_free(&arguments->operands);
}

static bool find_symbol(const void *file, const char *name, uint64_t *address)
{
	return elf_unique_symbol(file, name, address);
}

struct arg_spec site_argument(const struct site_arguments *arguments, size_t index)
{
	const struct site *site = &arguments->site;
	struct operand_context context = {NATIVE_MACHINE, site->address, find_symbol,
					  arguments->file};
	struct arg_spec arg = operand_parse(arguments->operands.items[index], &context);

	arg.is_float |= index < 16 && (site->float_arguments >> index & 1);
	return arg;
}

bool hidden_argument(const struct site_arguments *arguments, char role, struct arg_spec *arg)
{
	const char *found = strchr(arguments->site.hidden, role);
	size_t index = found ? arguments->visible_count + (size_t)(found - arguments->site.hidden)
			     : SIZE_MAX;

	if (index >= arguments->operands.count)
		return false;
	*arg = site_argument(arguments, index);
	return true;
}

void warn_of_argument(const struct site_arguments *arguments, size_t index,
		      struct messages *messages)
{
	const struct site *site = &arguments->site;

	if (!messages || index >= arguments->visible_count)
		return;

	struct arg_spec arg = site_argument(arguments, index);

	if (arg.kind == ARG_UNREADABLE)
		warn_user(messages, "arg%zu of %s:%s is unreadable in the form %s", index,
			  site->provider, site->name, arguments->operands.items[index]);
	else if (arg.is_cut)
		warn_user(messages, "arg%zu of %s:%s has 16 bytes, and only the low 8 are read",
			  index, site->provider, site->name);
}
