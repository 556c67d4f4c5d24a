// Throws through three frames in every other of ten rounds.
#include <cstdio>
#include <stdexcept>

namespace demo
{
int cleaned;

struct Guard {
	__attribute__((noinline)) ~Guard()
	{
		cleaned++;
	}
};

template <typename Number> __attribute__((noinline)) void fall(Number depth, bool throws)
{
	Guard guard;

	if (depth > 1)
		fall(depth - 1, throws);
	else if (throws)
		throw std::runtime_error("planned");
}
} // namespace demo

int main()
{
	int caught = 0;

	for (int i = 0; i < 10; i++) {
		try {
			demo::fall(3, i % 2);
		} catch (const std::exception &) {
			caught++;
		}
	}
	std::printf("caught %d, cleaned %d\n", caught, demo::cleaned);
}
