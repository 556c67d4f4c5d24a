// Pairs of functions that have one name, and are inlined.
#define INLINED inline __attribute__((always_inline))

static volatile long sink;
static volatile long rounds = 30000000;

namespace
{
struct Reader {
	static INLINED void run()
	{
		for (long i = rounds; i > 0; i--)
			sink = i;
	}
};

struct Writer {
	static INLINED void run()
	{
		for (long i = rounds + 1; i > 0; i--)
			sink = i;
	}
};
} // namespace

static INLINED void scale(long count)
{
	for (long i = count; i > 0; i--)
		sink = i;
}

static INLINED void scale(double count)
{
	for (long i = static_cast<long>(count); i > 0; i--)
		sink = i;
}

int main()
{
	auto first = []() __attribute__((always_inline))
	{
		for (long i = rounds; i > 0; i--)
			sink = i;
	};
	auto second = []() __attribute__((always_inline))
	{
		for (long i = rounds; i > 0; i--)
			sink = -i;
	};

	Reader::run();
	Writer::run();
	scale(rounds);
	scale(static_cast<double>(rounds));
	first();
	second();
}
