// Writes files through C++'s streams, and reads them back.
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

int main()
{
	std::vector<char> block(1 << 20);
	{
		std::ofstream text("both text"), binary("both binary", std::ios::binary);

		for (int line = 0; line < 5000; line++)
			text << line << ' ' << line / 3.0 << '\n';
		binary << "header";
		binary.write(block.data(), block.size());
	}
	std::ifstream text("both text"), binary("both binary", std::ios::binary);
	int lines = 0;

	for (std::string line; std::getline(text, line);)
		lines++;
	while (binary.read(block.data(), 300000))
		;
	std::cout << lines << " lines" << std::endl;
}
