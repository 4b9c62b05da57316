import unittest

import logic


class CountRun(unittest.TestCase):
    def test_counts_from_one(self):
        self.assertEqual([logic.count_run(None), logic.count_run(b"41")], [1, 42])
