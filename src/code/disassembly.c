#include "code/disassembly.h"

#include <Zydis/Zydis.h>
#include <string.h>

/* It would add megabytes to a program for x86-64, and time to each start. */
#ifdef __aarch64__
#include <capstone/capstone.h>

static const bool has_capstone = true;

/* NULL for an instruction that is newer than the library. */
static char *spell_arm64(const unsigned char *bytes, const struct instruction *instruction)
{
	cs_insn *decoded;
	char *text = NULL;
	csh handle;

	if (cs_open(CS_ARCH_ARM64, CS_MODE_ARM, &handle) != CS_ERR_OK)
		return NULL;
	if (cs_disasm(handle, bytes, instruction->length, instruction->address, 1, &decoded) == 1) {
		text = format_string("%s%s%s", decoded->mnemonic, *decoded->op_str ? " " : "",
				     decoded->op_str);
		cs_free(decoded, 1);
	}
	cs_close(&handle);
	return text;
}
#else
static const bool has_capstone = false;

static char *spell_arm64(const unsigned char *bytes, const struct instruction *instruction)
{
	return NULL;
}
#endif

bool can_disassemble(int machine)
{
	return machine == EM_X86_64 || has_capstone;
}

static char *spell_x86(const unsigned char *bytes, const struct instruction *instruction)
{
	static const ZydisFormatterProperty unwanted[] = {
		ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE,
		ZYDIS_FORMATTER_PROP_DISP_PADDING, ZYDIS_FORMATTER_PROP_IMM_PADDING};
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	ZydisDecodedInstruction decoded;
	ZydisFormatter formatter;
	ZydisDecoder decoder;
	char text[256];

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	ZydisFormatterInit(&formatter, ZYDIS_FORMATTER_STYLE_INTEL);
	for (size_t i = 0; i < COUNT_OF(unwanted); i++)
		ZydisFormatterSetProperty(&formatter, unwanted[i], 0);

	bool is_spelt = ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, instruction->length,
							    &decoded, operands)) &&
			ZYAN_SUCCESS(ZydisFormatterFormatInstruction(
				&formatter, &decoded, operands, decoded.operand_count_visible, text,
				sizeof(text), instruction->address, NULL));

	return copy_string(is_spelt ? text : "(bad)");
}

char *disassemble(int machine, const unsigned char *bytes, const struct instruction *instruction)
{
	uint32_t word;

	if (machine == EM_X86_64)
		return spell_x86(bytes, instruction);
	memcpy(&word, bytes, sizeof(word));
	return spell_arm64(bytes, instruction) ?: format_string(".inst 0x%08x", word);
}
