import { describe } from '@jest/globals';
import { describeBatches } from './contract.js';

describe('A batch method in process', () => describeBatches(() => 'in-process'));
