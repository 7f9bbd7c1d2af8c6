// What it costs to load LibTorch, and nothing else.
int main() {}
