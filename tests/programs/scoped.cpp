/* TAU's C++ macros. */
#include <TAU.h>
#include <stdexcept>

template <class T> void solve(int turn)
{
	TAU_PROFILE("solve", std::string("(int)"), TAU_DEFAULT);
	if (turn == 1) throw std::runtime_error("diverged");
}

int main(int argc, char **argv)
{
	TAU_PHASE("main", " ", TAU_USER)
	TAU_INIT(&argc, &argv);
	for (int turn = 0; turn < 2; turn++) {
		TAU_PROFILE(std::string("turn"), "", TAU_USER1);
		try { solve<int>(turn); } catch (const std::exception &) {}
	}
}
